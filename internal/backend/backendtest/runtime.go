package backendtest

import (
	"testing"
	"time"

	"ramet/internal/guest"
	"ramet/internal/guest/wire"
	"ramet/internal/sandbox"
)

const mib = 1 << 20

func copiesDiverge(t *testing.T, h *host) {
	parent := h.start(t)
	parent.mark(t, "before")
	snapshot := parent.save(t, sandbox.SaveOptions{})
	equal(t, snapshot.Resources(), h.resources)
	equal(t, snapshot.HasMemory(), true)

	parent.mark(t, "parent")
	first := h.restore(t, snapshot)
	first.mark(t, "first")
	second := h.restore(t, snapshot)

	equal(t, parent.marks(t), []string{"parent", "parent"})
	equal(t, first.marks(t), []string{"first", "first"})
	equal(t, second.marks(t), []string{"before", "before"})
}

// programsWaitForContinue has a program that would see its parent's host name if it ran too early.
func programsWaitForContinue(t *testing.T, h *host) {
	parent := h.start(t)
	const sleep = 2 * time.Second
	program := parent.background(t, "sleep 2; hostname > name; cat name")
	snapshot := parent.save(t, sandbox.SaveOptions{Stay: true})
	child := h.restoreStopped(t, sandbox.StartOptions{ID: newID()}, snapshot)

	time.Sleep(sleep + sleep/4)
	processes, err := child.agent.Processes(bounded(t), program)
	must(t, err)
	equal(t, processes[0].Exit, nil)

	for _, m := range []*machine{parent, child} {
		must(t, m.Continue(bounded(t)))
		must(t, m.Continue(bounded(t))) // Repeating it does no harm.
	}
	for _, m := range []*machine{parent, child} {
		equal(t, m.await(t, program), result{Stdout: m.ID() + "\n", Outcome: guest.Exited})
	}
}

func restoreFillsAPrestartedMachine(t *testing.T, h *host) {
	var spawned []string
	note := func(m sandbox.Machine) { spawned = append(spawned, m.ID()) }
	prestarted, err := h.runtime.Prestart(bounded(t), sandbox.StartOptions{ID: newID(), Spawned: note}, h.resources)
	must(t, err)
	must(t, prestarted.SetIdle(true))
	must(t, prestarted.SetIdle(false))

	offer := func(sandbox.Resources) sandbox.Machine { return prestarted }
	m := h.restoreStopped(t, sandbox.StartOptions{ID: newID(), Spawned: note, Prestarted: offer}, h.template)
	must(t, m.Continue(bounded(t)))

	equal(t, m.run(t, "hostname"), prestarted.ID()+"\n")
	equal(t, spawned, []string{prestarted.ID()})
}

func machineIsMeasured(t *testing.T, h *host) {
	m := h.start(t)
	before, err := m.Measure(bounded(t))
	must(t, err)

	m.run(t, "head -c 8388608 /dev/zero > data; head -c 33554432 /dev/zero > /dev/shm/data")

	after, err := m.Measure(bounded(t))
	must(t, err)
	atLeast(t, "the growth of the files", after.DiskBytes-before.DiskBytes, 8*mib)
	atLeast(t, "the growth of the memory", after.MemoryBytes-before.MemoryBytes, 24*mib)
	atLeast(t, "the memory on the host", total(m.MemoryInUse()), 24*mib)
	atLeast(t, "the CPU time", int64(m.CPUTime()), 1)
	if after.Activity != 0 && after.Activity == before.Activity {
		t.Fatal("a command has run, and the machine shows no activity")
	}
	if after.DiskStamp != 0 && !after.DiskWritten {
		t.Fatal("a file has been written, and the machine does not say so")
	}
}

func total(usage sandbox.Usage) int64 {
	var sum int64
	for _, bytes := range usage {
		sum += bytes
	}
	return sum
}

// resizeChangesTheDisk makes the one change that a microVM allows too.
func resizeChangesTheDisk(t *testing.T, h *host) {
	m := h.start(t)
	m.mark(t, "kept")
	larger := h.resources
	larger.DiskMiB *= 2

	must(t, m.Resize(bounded(t), h.resources, larger))

	m.resources = larger
	snapshot := m.save(t, sandbox.SaveOptions{})
	equal(t, h.load(t, h.store(t, snapshot)).Resources(), larger)
	equal(t, m.marks(t), []string{"kept", "kept"})
}

func killBreaksTheChannel(t *testing.T, h *host) {
	m := h.start(t)
	neighbour := h.start(t)
	output, err := m.agent.Run(bounded(t), guest.Command{ID: "psleeper", Line: "sleep 1000"})
	must(t, err)
	defer output.Close()

	m.Kill()

	_, err = output.Next()
	equal(t, err != nil, true)
	equal(t, m.agent.Err() != nil, true)
	_, err = m.Snapshot(bounded(t), sandbox.SaveOptions{Resources: h.resources})
	equal(t, err != nil, true)
	m.destroy(t)
	equal(t, neighbour.run(t, "echo alive"), "alive\n")
}

// nextServerRecoversTheMachines comes last, since the template belongs to the back end that it closes.
func nextServerRecoversTheMachines(t *testing.T, h *host) {
	running := h.start(t)
	running.mark(t, "stored")
	stored := h.store(t, running.save(t, sandbox.SaveOptions{}))
	running.mark(t, "running")
	program := running.background(t, "echo begun; sleep 1; echo ended")
	running.release()

	recovered := h.restart(t)

	equal(t, len(recovered), 1)
	m := h.connect(t, recovered[0], wire.Options{Resync: true})
	equal(t, m.ID(), running.ID())
	equal(t, m.await(t, program).Stdout, "begun\nended\n")
	equal(t, h.restore(t, m.save(t, sandbox.SaveOptions{})).marks(t), []string{"running", "running"})
	equal(t, h.restore(t, h.load(t, stored)).marks(t), []string{"stored", "stored"})
}
