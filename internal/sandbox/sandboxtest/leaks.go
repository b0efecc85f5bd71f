package sandboxtest

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"ramet/internal/project/quota"
	"ramet/internal/sandbox"
)

// CheckLeaks fails the test unless the host holds just what the records call for.
func (n *Node) CheckLeaks() {
	n.t.Helper()
	if leaks := n.Leaks(); len(leaks) > 0 {
		n.t.Errorf("the host and the records disagree:\n%s", strings.Join(leaks, "\n"))
	}
}

// Leaks lists all that the host holds and no record calls for, and all that a record calls for and the host lacks.
// The node must have settled.
func (n *Node) Leaks() []string {
	var leaks report
	running := n.runningByMachine()
	n.checkMachines(&leaks, running)
	n.checkGateway(&leaks, running)
	n.checkMeter(&leaks, running)
	n.checkRoom(&leaks, running)
	// Each running sandbox may keep its last fork point, so that the next one can share its files.
	n.checkSnapshots(&leaks, len(running))
	if handles, _ := n.Backend.openHandles(); handles > 0 {
		leaks.add("%d snapshots are still open", handles)
	}
	if pinned := n.Catalog.pinned.Load(); pinned != 0 {
		leaks.add("%d images have not been released", pinned)
	}
	return leaks
}

// checkLeaksOfStoppedServer also finds what only a running server may hold: pools, templates and spare fork points.
func (n *Node) checkLeaksOfStoppedServer() {
	n.t.Helper()
	var leaks report
	running := n.runningByMachine()
	for _, machine := range n.Backend.Machines() {
		if _, found := running[machine.id]; !found {
			leaks.add("machine %s is no sandbox's", machine.id)
		}
	}
	n.checkSnapshots(&leaks, 0)
	if _, templates := n.Backend.openHandles(); templates > 0 {
		leaks.add("the snapshots of %d templates are still open", templates)
	}
	if len(leaks) > 0 {
		n.t.Errorf("the server has stopped, and left something behind:\n%s", strings.Join(leaks, "\n"))
	}
}

type report []string

func (r *report) add(format string, args ...any) {
	*r = append(*r, fmt.Sprintf(format, args...))
}

func (n *Node) runningByMachine() map[string]sandbox.Record {
	running := make(map[string]sandbox.Record)
	for _, record := range n.Records() {
		if record.State == sandbox.Running && record.Node == n.Name() {
			running[record.MachineID] = record
		}
	}
	return running
}

func (n *Node) checkMachines(leaks *report, running map[string]sandbox.Record) {
	for _, machine := range n.Backend.Machines() {
		if _, found := running[machine.id]; !found && !machine.Status().Idle {
			leaks.add("machine %s is neither a sandbox's nor in a pool", machine.id)
		}
	}
	for machineID, record := range running {
		machine := n.Backend.Machine(machineID)
		if machine == nil {
			leaks.add("sandbox %s is recorded as running, and has no machine", record.ID)
			continue
		}
		status := machine.Status()
		if status.Dead || status.Stopped || status.Idle {
			leaks.add("sandbox %s is recorded as running, and its machine is %+v", record.ID, status)
		}
		if status.Resources != record.Resources {
			leaks.add("sandbox %s is recorded with %+v, and its machine has %+v", record.ID, record.Resources, status.Resources)
		}
	}
}

func (n *Node) checkGateway(leaks *report, running map[string]sandbox.Record) {
	attached := n.Gateway.Attached()
	for machineID := range attached {
		if _, found := running[machineID]; !found {
			leaks.add("machine %s is still attached to the gateway", machineID)
		}
	}
	for machineID, record := range running {
		inForce := attached[machineID]
		if inForce.ID != record.ID || fmt.Sprint(inForce.Network) != fmt.Sprint(record.Network) {
			leaks.add("sandbox %s has the network %+v, and the gateway has %+v for %q", record.ID, record.Network, inForce.Network, inForce.ID)
		}
	}
}

func (n *Node) checkMeter(leaks *report, running map[string]sandbox.Record) {
	for machineID, reading := range n.Meter.Latest() {
		if !reading.Last && running[machineID].ID != reading.SandboxID {
			leaks.add("machine %s is still metered for sandbox %s", machineID, reading.SandboxID)
		}
	}
}

func (n *Node) checkRoom(leaks *report, running map[string]sandbox.Record) {
	var all quota.Use
	byProject := map[string]quota.Use{Project: {}}
	for _, record := range running {
		use := quota.Use{Sandboxes: 1, CPUs: record.CPUs, MemoryMiB: record.MemoryMiB, GPUs: record.GPUs}
		all = all.Plus(use)
		byProject[record.Project] = byProject[record.Project].Plus(use)
	}
	if promised := n.Monitor.Capacity().Promised; promised != all {
		leaks.add("the host has promised %+v, and its sandboxes have %+v", promised, all)
	}
	for project, use := range byProject {
		if _, counted := n.Quotas.Get(project); counted != use {
			leaks.add("the quota of project %s counts %+v, and its sandboxes have %+v", project, counted, use)
		}
	}
}

func (n *Node) checkSnapshots(leaks *report, spareForkPoints int) {
	const forkPointPrefix = "sf"
	named, err := n.records.SnapshotsInUse(context.Background(), "")
	Must(n.t, err)
	stored := n.Backend.Stored()
	for _, name := range stored {
		if slices.Contains(named, name) {
			continue
		}
		if strings.HasPrefix(name, forkPointPrefix) && spareForkPoints > 0 {
			spareForkPoints--
			continue
		}
		leaks.add("snapshot %s is stored, and no record names it", name)
	}
	// Steps and fork points are stored in the background and may fail, so only the others are promised.
	for _, name := range named {
		if sandbox.IsLasting(name) && !slices.Contains(stored, name) && !n.Backend.bucket.Has(name) && !n.isInLineageOnly(name) {
			leaks.add("a record names snapshot %s, which is not stored", name)
		}
	}
}

// isInLineageOnly reports whether a named snapshot has been deleted since sandboxes were made from it.
func (n *Node) isInLineageOnly(name string) bool {
	for _, record := range n.Records() {
		if record.Snapshot == name {
			return false
		}
	}
	_, err := n.records.Snapshot(context.Background(), Project, name)
	return err != nil
}
