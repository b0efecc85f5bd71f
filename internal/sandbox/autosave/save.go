package autosave

import (
	"context"
	"errors"
	"strings"
	"time"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/checkpoint"
	"ramet/internal/sandbox/instance"
	"ramet/internal/sys/errdefs"
)

// unsavedNotice begins the notice of a sandbox whose last background save has failed.
const unsavedNotice = "it could not be saved in the background: "

// errOutdated says that a sandbox has been paused, replaced or ended while its save was being stored.
var errOutdated = errors.New("a later change has overtaken the save")

// save is one background save.
type save struct {
	snapshot string
	// These two are from just before the save, so that whatever happens meanwhile counts as a later change.
	beganAt time.Time
	// activity is as in sandbox.Contents.
	activity uint64
}

// saveIfChanged returns how much it has added to the save before. It updates last once the new save is recorded.
func (s *Saver) saveIfChanged(ctx context.Context, in *instance.Instance, last *save) (storedBytes int64, err error) {
	agent, err := in.Agent()
	if err != nil {
		return 0, errOutdated
	}
	next := save{snapshot: s.IDs.NewSnapshot(), beganAt: time.Now()}
	contents, err := in.Measure(ctx)
	if err != nil {
		return 0, err
	}
	next.activity = contents.Activity
	programsRan := next.activity == 0 || next.activity != last.activity
	wasUsed := agent.IdleFor() < time.Since(last.beganAt)
	if !programsRan && !wasUsed && in.Record().Snapshot == last.snapshot {
		return 0, nil
	}

	before, saved, err := capture(in)
	if err != nil {
		return 0, err
	}
	defer saved.Close()
	if err := s.store(before, next.snapshot, saved); err != nil {
		return 0, err
	}
	// The first save also stores what the sandbox began with, which says nothing of how fast it writes.
	if last.snapshot != "" {
		storedBytes = s.Snapshots.Bytes(next.snapshot, before.Snapshot) - s.Snapshots.Bytes(before.Snapshot)
	}
	if err := s.commit(in, before, next.snapshot); err != nil {
		return 0, err
	}
	s.Checkpoints.Delete(before.Snapshot)
	*last = next
	return storedBytes, nil
}

// capture returns the sandbox's record, with the new save's moment as its SavedAt.
func capture(in *instance.Instance) (sandbox.Record, sandbox.Snapshot, error) {
	unlock, isRunning := in.Lock()
	if !isRunning {
		return sandbox.Record{}, nil, errOutdated
	}
	defer unlock()
	record := in.Record()
	record.SavedAt = sandbox.Now()
	saved, err := in.Save()
	return record, saved, err
}

// store does not hold the sandbox's lock, so that no request waits for the disk or the bucket.
func (s *Saver) store(record sandbox.Record, name string, saved sandbox.Snapshot) error {
	if err := s.Attachments.SyncVolumes(record); err != nil {
		return err
	}
	s.History.AwaitStored(record)
	target := checkpoint.Target{
		Project:  record.Project,
		Name:     name,
		Replaces: record.Snapshot,
		Content:  sandbox.Content(record.Idle.FilesOnly),
		Priority: checkpoint.LastSave,
	}
	if err := s.Checkpoints.PutUnrecorded(target, saved); err != nil {
		return err
	}
	if err := s.Ownership.Share(record, name); err != nil {
		s.Checkpoints.Delete(name)
		return err
	}
	return nil
}

// commit makes a stored save the one that the sandbox falls back on.
func (s *Saver) commit(in *instance.Instance, before sandbox.Record, name string) error {
	unlock, isRunning := in.Lock()
	if isRunning {
		defer unlock()
	}
	record := in.Record()
	if !isRunning || record.ID != before.ID || record.Snapshot != before.Snapshot {
		s.Checkpoints.Delete(name)
		return errOutdated
	}
	record.Snapshot = name
	record.SavedAt = before.SavedAt
	if strings.HasPrefix(record.Notice, unsavedNotice) {
		record.Notice = ""
	}
	if err := s.Sandboxes.Commit(&record); err != nil {
		s.Checkpoints.DeleteIfRefused(name, err)
		return err
	}
	in.SetRecord(record)
	return nil
}

// reportFailure tells the sandbox's users too, since they count on its saves.
func (s *Saver) reportFailure(in *instance.Instance, failure error) {
	unlock, isRunning := in.Lock()
	if !isRunning {
		return
	}
	defer unlock()
	agent, err := in.Agent()
	if err != nil || agent.Err() != nil { // Its end will say more.
		return
	}
	record := in.Record()
	s.Log.Warn("a persistent sandbox could not be saved", "id", record.ID, "error", failure)
	notice := unsavedNotice + "the server's log has the error"
	if errdefs.From(failure).Code != errdefs.Internal { // Ramet's own errors may name the host's paths.
		notice = unsavedNotice + failure.Error()
	}
	if record.Notice == notice {
		return
	}
	record.Notice = notice
	in.SetRecord(record)
	_ = s.Sandboxes.Update(&record) // On a full disk only the lists lack the notice.
}
