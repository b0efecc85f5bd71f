package server

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"ramet/internal/backend"
	"ramet/internal/sandbox"
	"ramet/internal/storage/datadir"
)

// remoteCopies knows what of a data directory exists elsewhere too.
type remoteCopies interface {
	// protect keeps the copies from being collected for a while, since an older database does not name them all.
	protect(ctx context.Context) error
	// list looks up which things of the data directory have a copy.
	list(ctx context.Context) (hasCopy, error)
	// keepsImagesOf reports whether an object store that has the images of some local snapshots is sure to keep them.
	keepsImagesOf(ctx context.Context, snapshots []string) bool
}

// hasCopy reports whether an entry in a folder of the data directory exists elsewhere too.
type hasCopy func(folder, id string) bool

// setAsideUnknown runs before any part sweeps what the database does not name. It moves out of the way
// the files and machines that the database does not name, unless they are proved to be a crash's leftovers.
func (s *server) setAsideUnknown(ctx context.Context) error {
	standing, err := s.data.tracker.Judge(ctx, s.db.Directories)
	if err != nil {
		return err
	}
	if standing == datadir.Older {
		s.log.Warn("the database is not the one that this data directory was last used with, so what it does not name is set aside")
		if err := s.cluster.copies.protect(ctx); err != nil {
			return err
		}
	}
	t := triage{server: s, aside: datadir.AsideIn(s.data.path), standing: standing}
	if err := s.data.withRoom(func() error { return t.sortFiles(ctx) }); err != nil {
		return err
	}
	recovered, withheld, err := t.sortMachines(ctx)
	if err != nil {
		return err
	}
	if err := s.data.tracker.Begin(ctx, s.db.Directories); err != nil {
		return err
	}
	items, _ := t.aside.Items() // The directory has just been read.
	if len(items) > 0 {
		s.log.Warn("some things that the database does not name are set aside; put the newer database back to return them, or list and free them with ramet set-aside",
			"count", len(items), "in", t.aside.Path())
	}
	s.closers.pushFunc(t.destroyWhenFreed(withheld))
	s.closers.pushFunc(s.data.tracker.Close)
	s.recovered = recovered
	s.tracked = trackedStore{s.db, s.data.tracker}
	return nil
}

// triage decides what a start may sweep, and what it must set aside.
type triage struct {
	*server
	aside    datadir.Aside
	standing datadir.Standing
}

func (t triage) sortFiles(ctx context.Context) error {
	named, err := t.namedByDatabase(ctx)
	if err != nil {
		return err
	}
	returned, err := t.aside.BringBack(named)
	if err != nil {
		return err
	}
	if returned > 0 {
		t.log.Info("the database names things that had been set aside, and they are back", "count", returned)
	}
	if t.standing == datadir.Current { // All that such a database does not name is a leftover.
		return t.aside.Take(named, func(string, string) bool { return true })
	}
	isCopied, err := t.cluster.copies.list(ctx)
	if err != nil {
		return err
	}
	return t.aside.Take(named, func(folder, id string) bool {
		return t.holdsNoData(folder, id) || isCopied(folder, id)
	})
}

// holdsNoData reports whether an entry is a half-made snapshot or an empty volume.
func (t triage) holdsNoData(folder, id string) bool {
	switch folder {
	case datadir.Snapshots:
		return t.backend.Snapshots().Directory().IsHalfMade(id)
	case datadir.Volumes:
		entries, err := os.ReadDir(filepath.Join(t.data.path, folder, id))
		return err == nil && len(entries) == 0
	}
	return false
}

func (t triage) namedByDatabase(ctx context.Context) (datadir.Named, error) {
	named := make(datadir.Named)
	snapshots, err := t.db.Sandboxes.SnapshotsInUse(ctx, "")
	if err != nil {
		return nil, err
	}
	named.Add(datadir.Snapshots, snapshots...)
	volumes, err := t.db.Volumes.Volumes(ctx)
	if err != nil {
		return nil, err
	}
	for _, each := range volumes {
		named.Add(datadir.Volumes, each.ID)
	}
	artifacts, err := t.cluster.artifacts.LocalIDs(ctx)
	if err != nil {
		return nil, err
	}
	named.Add(datadir.Artifacts, artifacts...)
	return named, nil
}

// sortMachines returns the running machines that the sandboxes' life cycle may take over or sweep, and those that it must not see.
func (t triage) sortMachines(ctx context.Context) (recovered, withheld []sandbox.Machine, err error) {
	known, err := t.knownMachines(ctx)
	if err != nil {
		return nil, nil, err
	}
	found, err := t.backend.Recover()
	if err != nil {
		return nil, nil, fmt.Errorf("recover the sandboxes: %w", err)
	}
	var withheldIDs []string
	for _, machine := range found {
		id := machine.ID()
		isLeftover := t.standing == datadir.Current && !t.aside.HasMachine(id)
		if known[id] || isLeftover || !backend.MayBeSandbox(machine) {
			recovered = append(recovered, machine)
			continue
		}
		if err := t.aside.TakeMachine(id); err != nil {
			return nil, nil, err
		}
		withheld = append(withheld, machine)
		withheldIDs = append(withheldIDs, id)
	}
	return recovered, withheld, t.aside.Tidy(withheldIDs)
}

// knownMachines returns the ids of the machines whose records can be trusted.
func (t triage) knownMachines(ctx context.Context) (map[string]bool, error) {
	running, err := t.db.Sandboxes.Sandboxes(ctx, sandbox.Query{State: sandbox.Running, Node: t.cluster.fleet.Name()})
	if err != nil {
		return nil, err
	}
	known := make(map[string]bool)
	for _, record := range running {
		wouldExpire := !record.IsPersistent() && !record.Deadline.IsZero() && time.Until(record.Deadline) <= 0
		if wouldExpire && t.standing == datadir.Older { // The newer database may have put the deadline off.
			continue
		}
		known[record.MachineID] = true
	}
	return known, nil
}

// destroyWhenFreed destroys each of some machines once the operator has freed it, until stop is called.
func (t triage) destroyWhenFreed(machines []sandbox.Machine) (stop func()) {
	stopping := make(chan struct{})
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for len(machines) > 0 {
			select {
			case <-time.After(time.Second):
				machines = slices.DeleteFunc(machines, t.destroyIfFreed)
			case <-stopping:
				return
			}
		}
	}()
	return func() {
		close(stopping)
		<-stopped
	}
}

func (t triage) destroyIfFreed(machine sandbox.Machine) (wasFreed bool) {
	if t.aside.HasMachine(machine.ID()) {
		return false
	}
	machine.Kill()
	if _, err := machine.Destroy(); err != nil {
		t.log.Error("a machine could not be removed, and is left for the next start", "id", machine.ID(), "error", err)
	}
	return true
}
