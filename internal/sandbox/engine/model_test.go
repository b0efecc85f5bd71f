package engine_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"ramet/internal/sandbox"
	. "ramet/internal/sandbox/sandboxtest"
	"ramet/internal/sys/errdefs"
)

// The model says what each operation does to the sandboxes and the snapshots. After each operation the test
// compares the model with the records and the host. Whichever call fails, these rules hold:
//
//   - An operation that succeeds has done all that it promises, and one that fails has done nothing.
//   - If the server crashes, the next one finds the operation either done or not begun.
//   - A sandbox loses state only with its machine, and then says so.
//   - Nothing leaks. Only after the failures in leftForTheNextStart does it take a restart to clear up.

const modelRoom = 4

// content is the word that a sandbox has in its files, and the one in its memory.
type content struct{ Files, Memory string }

// box is a sandbox that has not ended.
type box struct {
	State   sandbox.State
	Content content
	CPUs    int
	// Saved is what it would fall back on, if HasSave is set.
	Saved   content
	HasSave bool
	// Lost is set once it has fallen back, until a resume accepts that.
	Lost bool
	// Step is its newest stored step, on which it falls back if it has no save. The model only observes this.
	Step    content
	HasStep bool
}

var ignoreSteps = cmpopts.IgnoreFields(box{}, "Step", "HasStep")

// world has the sandboxes by their idempotency keys, which are known even if a create never answers.
type world struct {
	Boxes     map[string]box
	Snapshots map[string]content
}

func (w world) clone() world { return world{maps.Clone(w.Boxes), maps.Clone(w.Snapshots)} }

func (w world) hasRoomFor(count int) bool {
	for _, b := range w.Boxes {
		if b.State == sandbox.Running {
			count++
		}
	}
	return count <= modelRoom
}

// loseMachine changes nothing for a sandbox that has none.
func (w world) loseMachine(key string) {
	b := w.Boxes[key]
	if b.State != sandbox.Running {
		return
	}
	if !b.HasSave && b.HasStep {
		b.Saved = b.Step
		b.HasSave = true
	}
	if !b.HasSave {
		delete(w.Boxes, key)
		return
	}
	b.State = sandbox.Paused
	b.Content = b.Saved
	b.Lost = true
	w.Boxes[key] = b
}

// operation is one call on the domain, with what the model expects of it.
type operation struct {
	name string
	call func() error
	// refused is set if the rules forbid it in the present state.
	refused bool
	// done is the world once it has succeeded. halfDone are others that a failure may leave.
	done     world
	halfDone []world
}

// fault says which call of an operation fails, and how. Its zero value is none.
type fault struct {
	nth  int
	kind string
}

var faultKinds = []string{"error", "full disk", "crash"}

func (f fault) plan(faults *Faults) *PlannedFault {
	switch f.kind {
	case "crash":
		return faults.CrashAtNth(f.nth)
	case "full disk":
		return faults.FailNth(f.nth, fmt.Errorf("%w: %w", errdefs.New(errdefs.NoSpace, "the disk is full"), syscall.ENOSPC))
	case "error":
		return faults.FailNth(f.nth, ErrInjected)
	}
	planned := faults.FailNth(1, nil)
	planned.Cancel()
	return planned
}

// leftForTheNextStart are the calls whose failure may leave something behind that only a start clears up.
var leftForTheNextStart = []string{
	// The clearing up has failed itself.
	"Machine.Destroy", "Snapshots.Delete", "Snapshots.List", "Store.SnapshotsInUse",
	// The write may have happened all the same, or the record of an end is missing.
	"Store.CommitSandboxes", "Store.InsertSnapshot", "Store.UpdateSandbox",
	// A machine of the pool has kept its priority, so the check for leaks cannot tell it from a stray one.
	"Machine.SetIdle",
}

// model drives one node.
type model struct {
	t     T
	n     *Node
	world world
	// ids has those of the sandboxes that have ended too.
	ids    map[string]string
	serial int
	trace  []string
}

func newModel(t T, options ...Option) *model {
	limits := withLimits(func(l *sandbox.Limits) {
		l.MaxSandboxes = modelRoom
		l.QueueTimeout = time.Second
		l.SaveInterval = sandbox.MaxTTL // A background save happens only when the model asks for one.
	})
	return &model{
		t:     t,
		n:     NewNode(t, append(options, limits)...),
		world: world{Boxes: make(map[string]box), Snapshots: make(map[string]content)},
		ids:   make(map[string]string),
	}
}

func (m *model) newName(prefix string) string {
	m.serial++
	return fmt.Sprint(prefix, m.serial)
}

// run performs an operation with a fault, and checks the result. It returns the call that has failed, if any.
func (m *model) run(op operation, f fault) string {
	m.t.Helper()
	planned := f.plan(m.n.Faults)
	err := op.call()
	hitBeforeAnswer := planned.Hit() != ""
	m.n.Settle()
	planned.Cancel()
	hit := planned.Hit()
	m.trace = append(m.trace, fmt.Sprintf("%s: %v (%+v at %q)", op.name, err, f, hit))

	crashed := hit != "" && f.kind == "crash"
	if crashed || slices.Contains(leftForTheNextStart, hit) {
		m.n.Restart()
		m.n.Settle()
	}

	var allowed []world
	switch {
	case op.refused && err == nil && !crashed:
		m.fail("it should have been refused")
	case op.refused:
		allowed = append(op.halfDone, m.world)
	case err != nil && !hitBeforeAnswer:
		m.fail("it has failed for no reason")
	case crashed && hitBeforeAnswer:
		allowed = append(op.halfDone, m.world, op.done)
	case err != nil:
		allowed = append(op.halfDone, m.world)
	default:
		allowed = []world{op.done}
	}
	if mayLoseAMachine(op, hit) {
		allowed = withOneMachineLost(allowed)
	}
	m.expectOneOf(allowed)
	return hit
}

// mayLoseAMachine is true for one that cannot be let run, and for one that a delete has stopped without a record of that.
func mayLoseAMachine(op operation, hit string) bool {
	isUnrecorded := hit == "Store.CommitSandboxes" || hit == "Store.UpdateSandbox"
	return hit == "Machine.Continue" || (strings.HasPrefix(op.name, "delete ") && isUnrecorded)
}

// lostAfterAStep is for an operation that has recorded a step before the machine was lost.
func (w world) lostAfterAStep(key string) world {
	stepped := w.clone()
	b := stepped.Boxes[key]
	b.Step = b.Content
	b.HasStep = true
	stepped.Boxes[key] = b
	stepped.loseMachine(key)
	return stepped
}

func withOneMachineLost(worlds []world) []world {
	all := slices.Clone(worlds)
	for _, w := range worlds {
		for key := range w.Boxes {
			lost := w.clone()
			lost.loseMachine(key)
			all = append(all, lost, w.lostAfterAStep(key))
		}
	}
	return all
}

func (m *model) expectOneOf(allowed []world) {
	m.t.Helper()
	observed := m.observe()
	if !slices.ContainsFunc(allowed, func(w world) bool { return cmp.Equal(w, observed, ignoreSteps) }) {
		m.fail("the model disagrees (-model +observed):\n" + cmp.Diff(allowed[len(allowed)-1], observed, ignoreSteps))
	}
	if leaks := m.n.Leaks(); len(leaks) > 0 {
		m.fail(strings.Join(leaks, "\n"))
	}
	m.world = observed
}

func (m *model) fail(why string) {
	m.t.Helper()
	m.t.Fatalf("%s\n\nafter:\n%s", why, strings.Join(m.trace, "\n"))
}

// observe reads the records, and looks into the machines and the stored snapshots. It changes none of them.
func (m *model) observe() world {
	observed := world{Boxes: make(map[string]box), Snapshots: make(map[string]content)}
	for _, record := range m.n.Records() {
		key := strings.ReplaceAll(record.IdempotencyKey, "\nfork ", ".")
		m.ids[key] = record.ID
		observed.Boxes[key] = m.observeBox(record)

		served, err := m.n.Sandboxes.Get(m.t.Context(), Project, record.ID)
		Must(m.t, err)
		if diff := cmp.Diff(record, served, cmpopts.EquateEmpty()); diff != "" {
			m.fail("the server and its database disagree (-database +server):\n" + diff)
		}
	}
	snapshots, err := m.n.Snapshots.List(m.t.Context(), sandbox.Query{Project: Project, Limit: 1000})
	Must(m.t, err)
	for _, snapshot := range snapshots {
		observed.Snapshots[snapshot.Name] = m.storedContent(snapshot.ID)
	}
	return observed
}

func (m *model) observeBox(record sandbox.Record) box {
	b := box{State: record.State, CPUs: record.CPUs, HasSave: record.Snapshot != "", Lost: record.HasLostState()}
	b.Saved = m.storedContent(record.Snapshot)
	b.Content = b.Saved
	steps, err := m.n.History.StoredSteps(record)
	Must(m.t, err)
	if len(steps) > 0 {
		b.Step = m.storedContent(steps[0].Snapshot)
		b.HasStep = true
	}
	if machine := m.n.Backend.Machine(record.MachineID); record.State == sandbox.Running && machine != nil {
		b.Content = content{machine.File("mark"), machine.File("/dev/shm/mark")}
	}
	return b
}

func (m *model) storedContent(snapshot string) content {
	return content{m.n.Backend.StoredFile(snapshot, "mark"), m.n.Backend.StoredFile(snapshot, "/dev/shm/mark")}
}

// TestLifeCycleModel takes its seed from RAPID_SEED.
func TestLifeCycleModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			m := newModel(t, withPool(rapid.SampledFrom([]int{0, 2}).Draw(t, "pool")))
			m.run(m.create(rapid.Bool().Draw(t, "history")), fault{})
			const steps = 10
			for range steps {
				m.step(t)
			}
		})
	})
}

// step draws an operation and its fault. It repeats an operation that the fault has stopped, so that a run gets somewhere.
func (m *model) step(t *rapid.T) {
	key := rapid.SampledFrom(slices.Sorted(maps.Keys(m.ids))).Draw(t, "sandbox")
	snapshot := rapid.SampledFrom([]string{"first", "second"}).Draw(t, "snapshot")
	either := rapid.Bool().Draw(t, "variant")
	operations := map[string]func() operation{
		"create":          func() operation { return m.create(either) },
		"write":           func() operation { return m.write(key) },
		"pause":           func() operation { return m.pause(key, either) },
		"resume":          func() operation { return m.resume(key) },
		"fork":            func() operation { return m.fork(key) },
		"promote":         func() operation { return m.promote(key) },
		"resize":          func() operation { return m.resize(key) },
		"delete":          func() operation { return m.delete(key) },
		"snapshot":        func() operation { return m.snapshot(key, snapshot) },
		"create from":     func() operation { return m.createFrom(snapshot) },
		"roll back":       func() operation { return m.rollBack(key, snapshot) },
		"drop snapshot":   func() operation { return m.dropSnapshot(snapshot) },
		"rewind":          func() operation { return m.rewind(key) },
		"save persistent": m.savePersistent,
	}
	accidents := map[string]func(){
		"machine dies":   func() { m.machineDies(key) },
		"server crashes": m.serverCrashes,
		"host reboots":   m.hostReboots,
	}
	names := slices.Concat(slices.Sorted(maps.Keys(operations)), slices.Sorted(maps.Keys(accidents)))
	name := rapid.SampledFrom(names).Draw(t, "operation")
	if accident := accidents[name]; accident != nil {
		accident()
		return
	}

	f := fault{nth: rapid.IntRange(1, 16).Draw(t, "call"), kind: rapid.SampledFrom(faultKinds).Draw(t, "fault")}
	before := m.world
	if m.run(operations[name](), f) != "" && cmp.Equal(m.world, before, ignoreSteps) {
		m.run(operations[name](), fault{})
	}
}

// TestEachCallOfEachOperationMayFail leaves nothing to chance: it fails every call in turn, in every way.
func TestEachCallOfEachOperationMayFail(t *testing.T) {
	// Each scenario brings the world into a state without faults, and returns the operation to try.
	scenarios := map[string]func(m *model, key string) operation{
		"create":              func(m *model, _ string) operation { return m.create(false) },
		"create with history": func(m *model, _ string) operation { return m.create(true) },
		"write":               (*model).write,
		"pause":               func(m *model, key string) operation { return m.pause(key, false) },
		"fork":                (*model).fork,
		"resize":              (*model).resize,
		"delete":              (*model).delete,
		"rewind":              (*model).rewind,
		"snapshot":            func(m *model, key string) operation { return m.snapshot(key, "first") },
		"resume": func(m *model, key string) operation {
			m.run(m.pause(key, false), fault{})
			return m.resume(key)
		},
		"drop the memory": func(m *model, key string) operation {
			m.run(m.pause(key, false), fault{})
			return m.pause(key, true)
		},
		"delete a saved one": func(m *model, key string) operation {
			m.run(m.pause(key, false), fault{})
			m.run(m.resume(key), fault{})
			return m.delete(key)
		},
		"save in the background": func(m *model, key string) operation {
			m.run(m.pause(key, false), fault{})
			m.run(m.resume(key), fault{})
			m.run(m.write(key), fault{})
			return m.savePersistent()
		},
		"promote": func(m *model, key string) operation {
			m.run(m.fork(key), fault{})
			child := fmt.Sprintf("box%d.0", m.serial)
			m.run(m.write(child), fault{})
			return m.promote(child)
		},
		"roll back": func(m *model, key string) operation {
			m.run(m.snapshot(key, "first"), fault{})
			m.run(m.write(key), fault{})
			return m.rollBack(key, "first")
		},
		"create from a snapshot": func(m *model, key string) operation {
			m.run(m.snapshot(key, "first"), fault{})
			return m.createFrom("first")
		},
	}
	for name, scenario := range scenarios {
		for _, kind := range faultKinds {
			t.Run(name+"/"+kind, func(t *testing.T) {
				t.Parallel()
				failEachCall(t, kind, scenario)
			})
		}
	}
}

// failEachCall goes on until the fault passes the operation and its background work, and hits an idle server's polling.
func failEachCall(t *testing.T, kind string, scenario func(m *model, key string) operation) {
	synctest.Test(t, func(t *testing.T) {
		m := newModel(t)
		pollsHit := 0
		for nth := 1; ; nth++ {
			m.run(m.create(true), fault{})
			key := fmt.Sprint("box", m.serial)
			m.run(m.write(key), fault{})

			hit := m.run(scenario(m, key), fault{nth, kind})

			if kind == "error" { // A reboot shows whether all that the server has reported as stored outlasts it.
				m.hostReboots()
			}
			m.clear()
			if hit == "Store.SandboxesToPurge" {
				pollsHit++
			}
			if hit == "" || pollsHit == 3 {
				return
			}
		}
	})
}

// clear deletes all sandboxes and snapshots.
func (m *model) clear() {
	for key := range m.world.Boxes {
		m.n.Delete(m.ids[key])
	}
	for name := range m.world.Snapshots {
		Must(m.t, m.n.Snapshots.Delete(m.t.Context(), Project, name))
	}
	m.n.Settle()
	m.expectOneOf([]world{{Boxes: map[string]box{}, Snapshots: map[string]content{}}})
	m.trace = nil
}
