package history

import (
	"context"
	"fmt"
	"slices"
	"time"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/tasks"
)

// settleRetry follows a failure to read or write a history's records.
const settleRetry = time.Second

// settle waits until a step is on the disk or has failed to get there, records which, and drops what no longer fits.
// The steps of one sandbox come here one at a time, and in order.
func (r *Recorder) settle(record sandbox.Record, entry Entry) {
	storeErr := entry.Pending.Await()
	files := r.Snapshots.Files(entry.Snapshot)
	if len(files) == 0 && entry.Snapshot != "" {
		entry.Step = entry.FailedWith(storeErr)
	}
	if err := r.recordOutcome(record, entry, files); err != nil {
		r.Log.Error("a history could not be updated, which will be tried again", "id", record.ID, "error", err)
		r.Tasks.Go(func() { r.retryOutcome(record, entry, files) })
	}
}

// retryOutcome keeps a step from being lost: the next start takes any step without an outcome for half-stored, and drops it.
// Nothing waits for these tries, since the database may be away for long. The last one is made when the server stops.
func (r *Recorder) retryOutcome(record sandbox.Record, entry Entry, files sandbox.Usage) {
	for {
		isLastTry := tasks.Sleep(r.Tasks.Context(), settleRetry) != nil
		err := r.recordOutcome(record, entry, files)
		if err == nil {
			r.Checkpoints.RequestCollection()
			return
		}
		if isLastTry {
			r.Log.Error("a history could not be updated", "id", record.ID, "error", err)
			return
		}
	}
}

// recordOutcome may be repeated, also after later steps. It then drops no step that those would have kept.
func (r *Recorder) recordOutcome(record sandbox.Record, entry Entry, files sandbox.Usage) error {
	ctx := context.Background()
	step := entry.Step
	book, err := r.takeLedger(ctx, record, step.Number)
	if err != nil {
		return err
	}
	if len(files) > 0 {
		step.Bytes, step.Replaced = book.add(step.Number, files)
	}
	if err := r.Records.SettleStep(ctx, step); err != nil {
		return err
	}
	if !entry.dropsNone {
		if err := r.dropExcess(ctx, record, book, step.Number); err != nil {
			return err
		}
	}
	book.next = step.Number + 1
	r.returnLedger(record, book)
	return nil
}

func (r *Recorder) dropExcess(ctx context.Context, record sandbox.Record, book *ledger, newest int) error {
	book.drop(newest - record.History.Steps) // The records have dropped these already.
	upTo := book.fit(int64(record.History.MiB) << 20)
	if upTo < 0 {
		return nil
	}
	return r.Records.DropSteps(ctx, record.ID, upTo, sandbox.MiBLimit)
}

// takeLedger returns the ledger of the steps before a number. Unless it is returned, the next one is read anew.
func (r *Recorder) takeLedger(ctx context.Context, record sandbox.Record, next int) (*ledger, error) {
	r.mu.Lock()
	book := r.ledgers[record.ID]
	delete(r.ledgers, record.ID)
	r.mu.Unlock()
	if book != nil && book.next == next {
		return book, nil
	}
	steps, err := r.Records.Steps(ctx, record.ID, 0, sandbox.MaxSteps)
	if err != nil {
		return nil, err
	}
	steps = slices.DeleteFunc(steps, func(step sandbox.Step) bool { return step.Number >= next || step.Snapshot == "" })
	return readLedger(steps, record.Snapshot, r.Snapshots.Files), nil
}

// returnLedger keeps a ledger only for a running sandbox. A paused one's files may go to the archive, or to another node.
func (r *Recorder) returnLedger(record sandbox.Record, book *ledger) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.Sandboxes.Instance(record.Project, record.ID) != nil {
		r.ledgers[record.ID] = book
	}
}

// Forget drops what is cached of a sandbox that no longer runs.
func (r *Recorder) Forget(id string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.ledgers, id)
}

// readLedger measures stored steps. Those that are in the archive or the bucket count as they did when they were here.
func readLedger(steps []sandbox.Step, lastPause string, filesOf func(snapshot string) sandbox.Usage) *ledger {
	book := newLedger()
	for i, step := range steps {
		files := filesOf(step.Snapshot)
		switch {
		case len(files) > 0:
		case i+1 < len(steps):
			files = sandbox.Usage{fmt.Sprint("step ", step.Number): steps[i+1].Replaced}
		default: // It went away with the pause that followed it, which has nearly the same files, and has been fetched.
			files = filesOf(lastPause)
		}
		book.add(step.Number, files)
	}
	return book
}
