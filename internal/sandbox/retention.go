package sandbox

import (
	"context"
	"fmt"
	"slices"
	"time"

	"ramet/internal/sys/errdefs"
)

// Retention bounds a sandbox's history. The oldest steps go first. Its zero value is no history.
type Retention struct {
	Steps int
	// MiB bounds what the steps take besides the newest, which has the sandbox's own files and always stays.
	MiB int
}

// The defaults and the limits.
const (
	DefaultSteps      = 100
	DefaultHistoryMiB = 4096
	MaxSteps          = 10000
)

// HistoryLimit names one of a Retention's, as the API does.
type HistoryLimit string

// The limits.
const (
	StepsLimit HistoryLimit = "max_steps"
	MiBLimit   HistoryLimit = "max_mib"
)

// Drop is a run of steps that one limit has dropped.
type Drop struct {
	First, Last int
	// Limit is empty, and the times are zero, if the cause is not on record.
	Limit HistoryLimit
	// FirstAt and LastAt are when the run began, and when it last grew.
	FirstAt, LastAt time.Time
}

// Why says in words which limit it was.
func (d Drop) Why(of Retention) string {
	switch d.Limit {
	case StepsLimit:
		return fmt.Sprintf("the history keeps only its last %d (max_steps)", of.Steps)
	case MiBLimit:
		return fmt.Sprintf("the history would have taken more than %d MiB (max_mib)", of.MiB)
	}
	return "the history passed one of its limits, and which is not on record"
}

// dropsBetween accounts for each number from first up to the oldest kept step.
func (m *Manager) dropsBetween(ctx context.Context, id string, first, oldest int) ([]Drop, error) {
	if first >= oldest {
		return nil, nil
	}
	recorded, err := m.config.Store.Drops(ctx, id)
	if err != nil {
		return nil, err
	}
	return coverWithDrops(recorded, first, oldest), nil
}

// coverWithDrops cuts runs to a range of steps, and fills the gaps. Those come of runs that are forgotten, and of older builds, which record none.
func coverWithDrops(recorded []Drop, next, end int) (drops []Drop) {
	for _, drop := range recorded {
		drop.First = max(drop.First, next)
		drop.Last = min(drop.Last, end-1)
		if drop.First > drop.Last {
			continue
		}
		if drop.First > next {
			drops = append(drops, Drop{First: next, Last: drop.First - 1})
		}
		drops = append(drops, drop)
		next = drop.Last + 1
	}
	if next < end {
		drops = append(drops, Drop{First: next, Last: end - 1})
	}
	return drops
}

// droppedError is for a request that names the first step of a drop.
func droppedError(drop Drop, of Retention, oldest int) error {
	when := ""
	if drop.Limit != "" {
		when = " by " + drop.LastAt.Format(time.RFC3339)
	}
	return errdefs.New(errdefs.NotFound, "step %d is no longer kept: it was dropped%s, since %s; the oldest is %d", drop.First, when, drop.Why(of), oldest)
}

// settleStep waits until a step is on the disk or has failed to get there, records which, and drops what no longer fits.
// The steps of one sandbox come here one at a time, and in order.
func (m *Manager) settleStep(record Record, step Step) error {
	ctx := context.Background()
	keepErr := step.keeping.await()
	book, err := m.takeLedger(ctx, record, step.Number)
	if err != nil {
		return err
	}
	if files := m.config.Snapshots.Files(step.Snapshot); len(files) > 0 {
		step.Bytes, step.Replaced = book.add(step.Number, files)
	} else if step.Snapshot != "" {
		step = step.failedWith(keepErr)
	}
	if err := m.config.Store.SettleStep(ctx, step); err != nil {
		return err
	}
	if !step.dropsNone {
		if err := m.dropExcess(ctx, record, book, step.Number); err != nil {
			return err
		}
	}
	book.next = step.Number + 1
	m.returnLedger(record.ID, book)
	return nil
}

func (m *Manager) dropExcess(ctx context.Context, record Record, book *ledger, newest int) error {
	book.drop(newest - record.History.Steps) // The store has done so already.
	upTo := book.fit(int64(record.History.MiB) << 20)
	if upTo < 0 {
		return nil
	}
	return m.config.Store.DropSteps(ctx, record.ID, upTo, MiBLimit)
}

// takeLedger returns that of the steps before a number. Unless it is returned, the next is read anew.
func (m *Manager) takeLedger(ctx context.Context, record Record, next int) (*ledger, error) {
	m.mu.Lock()
	book := m.ledgers[record.ID]
	delete(m.ledgers, record.ID)
	m.mu.Unlock()
	if book != nil && book.next == next {
		return book, nil
	}
	steps, err := m.config.Store.Steps(ctx, record.ID, 0, MaxSteps)
	if err != nil {
		return nil, err
	}
	steps = slices.DeleteFunc(steps, func(step Step) bool { return step.Number >= next || step.Snapshot == "" })
	return readLedger(steps, record.Snapshot, m.config.Snapshots.Files), nil
}

// returnLedger keeps one only for a running sandbox. A paused one's files may go to the archive, or to another node.
func (m *Manager) returnLedger(id string, book *ledger) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.live[id] != nil {
		m.ledgers[id] = book
	}
}

// readLedger measures stored steps. Those that are in the archive or the bucket count as they did when they were here.
func readLedger(steps []Step, lastPause string, filesOf func(snapshot string) Usage) *ledger {
	book := newLedger()
	for i, step := range steps {
		files := filesOf(step.Snapshot)
		switch {
		case len(files) > 0:
		case i+1 < len(steps):
			files = Usage{fmt.Sprint("step ", step.Number): steps[i+1].Replaced}
		default: // It went away with the pause that followed it, which has nearly the same files, and has been fetched.
			files = filesOf(lastPause)
		}
		book.add(step.Number, files)
	}
	return book
}
