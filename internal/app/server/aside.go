package server

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"ramet/internal/backend"
	"ramet/internal/database"
	"ramet/internal/sandbox"
	"ramet/internal/storage/artifact"
	"ramet/internal/storage/datadir"
)

// sorter decides, before anything is swept, what the start must not sweep.
type sorter struct {
	aside    datadir.Aside
	dataDir  string
	standing datadir.Standing
	records  *database.DB
	machines *backend.Runtime
	// node is empty on one machine.
	node string
}

// setAsideUnknown leaves only what the database names, and what is proved to be a crash's leftovers.
// It returns the machines that are for the manager. Until stop is called, it ends those that the operator frees.
func setAsideUnknown(ctx context.Context, data *dataDir, records *database.DB, machines *backend.Runtime, node *membership, log *slog.Logger) (left []sandbox.Machine, stop func(), err error) {
	s := sorter{aside: datadir.AsideIn(data.path), dataDir: data.path, records: records, machines: machines}
	if node != nil {
		s.node = node.Name()
	}
	if s.standing, err = data.tracker.Judge(ctx, records.Directories); err != nil {
		return nil, nil, err
	}
	if s.standing == datadir.Older {
		log.Warn("the database is not the one that this data directory was last used with, so what it does not name is set aside")
	}
	if s.standing == datadir.Older && node != nil {
		if err := records.Shared.RestartGrace(ctx); err != nil {
			return nil, nil, err
		}
	}
	if err := data.withRoom(func() error { return s.sortFiles(ctx, log) }); err != nil {
		return nil, nil, err
	}
	left, withheld, err := s.sortMachines(ctx)
	if err != nil {
		return nil, nil, err
	}
	if err := data.tracker.Begin(ctx, records.Directories); err != nil {
		return nil, nil, err
	}
	if items, _ := s.aside.Items(); len(items) > 0 { // The directory has just been read.
		log.Warn("some things that the database does not name are set aside; put the newer database back to return them, or list and free them with ramet set-aside",
			"count", len(items), "in", s.aside.Path())
	}
	return left, endOnceFreed(s.aside, withheld, log), nil
}

// recoveredBackend has been recovered already.
type recoveredBackend struct {
	sandbox.Runtime
	machines []sandbox.Machine
}

func (b recoveredBackend) Recover() ([]sandbox.Machine, error) { return b.machines, nil }

func (s sorter) named(ctx context.Context) (datadir.Named, error) {
	named := make(datadir.Named)
	snapshots, err := s.records.Sandboxes.SnapshotsInUse(ctx, "")
	if err != nil {
		return nil, err
	}
	named.Add(datadir.Snapshots, snapshots...)
	volumes, err := s.records.Volumes.Volumes(ctx)
	if err != nil {
		return nil, err
	}
	for _, volume := range volumes {
		named.Add(datadir.Volumes, volume.ID)
	}
	if s.node != "" { // A fleet's artifacts are in its bucket.
		return named, nil
	}
	artifacts, err := s.records.Artifacts.Artifacts(ctx, artifact.Query{})
	for _, each := range artifacts {
		named.Add(datadir.Artifacts, each.ID)
	}
	return named, err
}

func (s sorter) sortFiles(ctx context.Context, log *slog.Logger) error {
	named, err := s.named(ctx)
	if err != nil {
		return err
	}
	returned, err := s.aside.BringBack(named)
	if err != nil {
		return err
	}
	if returned > 0 {
		log.Info("the database names things that had been set aside, and they are back", "count", returned)
	}
	copies, err := s.copiesOfBundles(ctx)
	if err != nil {
		return err
	}
	return s.aside.Take(named, func(folder, id string) bool {
		switch {
		case s.standing == datadir.Current:
			return true
		case folder == datadir.Snapshots:
			return s.machines.Snapshots().Shelf().IsHalfMade(id) || slices.Contains(copies, id)
		case folder == datadir.Volumes:
			entries, err := os.ReadDir(filepath.Join(s.dataDir, folder, id))
			return err == nil && len(entries) == 0
		}
		return s.node != ""
	})
}

// copiesOfBundles returns the snapshots here that the fleet's bucket has too.
func (s sorter) copiesOfBundles(ctx context.Context) ([]string, error) {
	if s.node == "" || s.standing == datadir.Current {
		return nil, nil
	}
	const prefix = "snapshots/"
	names, err := s.machines.Snapshots().List()
	if err != nil {
		return nil, err
	}
	for i := range names {
		names[i] = prefix + names[i]
	}
	found, err := s.records.Shared.FindBundles(ctx, names)
	for i := range found {
		found[i] = strings.TrimPrefix(found[i], prefix)
	}
	return found, err
}

func (s sorter) sortMachines(ctx context.Context) (left, withheld []sandbox.Machine, err error) {
	running, err := s.records.Sandboxes.Sandboxes(ctx, sandbox.Query{State: sandbox.Running, Node: s.node})
	if err != nil {
		return nil, nil, err
	}
	known := make(map[string]bool)
	for _, record := range running {
		// A newer database may have put the deadline off.
		mayEndWrongly := s.standing == datadir.Older && !record.IsPersistent() && !record.Deadline.IsZero() && time.Until(record.Deadline) <= 0
		known[record.MachineID] = !mayEndWrongly
	}
	found, err := s.machines.Recover()
	if err != nil {
		return nil, nil, fmt.Errorf("recover the sandboxes: %w", err)
	}
	var ids []string
	for _, machine := range found {
		id := machine.ID()
		isLeftover := s.standing == datadir.Current && !s.aside.HasMachine(id)
		if known[id] || isLeftover || !backend.MayBeSandbox(machine) {
			left = append(left, machine)
			continue
		}
		if err := s.aside.TakeMachine(id); err != nil {
			return nil, nil, err
		}
		withheld = append(withheld, machine)
		ids = append(ids, id)
	}
	return left, withheld, s.aside.Tidy(ids)
}

func endOnceFreed(aside datadir.Aside, machines []sandbox.Machine, log *slog.Logger) (stop func()) {
	stopping, stopped := make(chan struct{}), make(chan struct{})
	endIfFreed := func(machine sandbox.Machine) (ended bool) {
		if aside.HasMachine(machine.ID()) {
			return false
		}
		machine.Kill()
		if _, err := machine.Destroy(); err != nil {
			log.Error("a machine could not be removed, and is left for the next start", "id", machine.ID(), "error", err)
		}
		return true
	}
	go func() {
		defer close(stopped)
		for len(machines) > 0 {
			select {
			case <-time.After(time.Second):
				machines = slices.DeleteFunc(machines, endIfFreed)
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
