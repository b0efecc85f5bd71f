package engine_test

import (
	"fmt"
	"strings"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/lifecycle"
	. "ramet/internal/sandbox/sandboxtest"
	"ramet/internal/sandbox/settings"
	"ramet/internal/sandbox/snapshots"
	"ramet/internal/sys/errdefs"
)

// These are the operations of the model in model_test.go. Each works out the world that it should leave.

const defaultCPUs = 2

func (m *model) create(withHistory bool) operation {
	key := m.newName("box")
	request := sandbox.CreateRequest{IdempotencyKey: key, TTL: sandbox.NoTTL, Mounts: []sandbox.Mount{{Volume: "data", Path: "/data"}}}
	if withHistory {
		request.History = &sandbox.Retention{Steps: 3}
	}
	op := operation{name: "create " + key, refused: !m.world.hasRoomFor(1), done: m.world.clone()}
	op.call = func() error { return ErrorOf(m.n.Lifecycle.Create(m.t.Context(), Project, request)) }
	op.done.Boxes[key] = box{State: sandbox.Running, CPUs: defaultCPUs}
	return op
}

func (m *model) createFrom(snapshot string) operation {
	key := m.newName("box")
	request := sandbox.CreateRequest{IdempotencyKey: key, TTL: sandbox.NoTTL, Snapshot: snapshot, Resources: sandbox.Resources{CPUs: 1}}
	saved, found := m.world.Snapshots[snapshot]
	op := operation{name: "create " + key + " from " + snapshot, refused: !found || !m.world.hasRoomFor(1), done: m.world.clone()}
	op.call = func() error { return ErrorOf(m.n.Lifecycle.Create(m.t.Context(), Project, request)) }
	op.done.Boxes[key] = box{State: sandbox.Running, CPUs: 1, Content: saved}
	return op
}

// change is an operation that edits one sandbox. edit reports whether the rules allow that.
func (m *model) change(verb, key string, call func(id string) error, edit func(*box) bool) operation {
	op := operation{name: verb + " " + key, done: m.world.clone()}
	op.call = func() error { return call(m.ids[key]) }
	b, found := m.world.Boxes[key]
	op.refused = !found || !edit(&b)
	op.done.Boxes[key] = b
	return op
}

// run reports whether the sandbox runs, or there is room for it to.
func (b *box) run(in world) bool {
	hasRoom := b.State == sandbox.Running || in.hasRoomFor(1)
	b.State = sandbox.Running
	b.Lost = false
	return hasRoom
}

func (b *box) save() {
	b.Saved = b.Content
	b.HasSave = true
}

// afterUse returns the world in which a request has resumed a sandbox, and reports whether it may.
func (m *model) afterUse(key string) (world, bool) {
	b, found := m.world.Boxes[key]
	if !found || b.Lost || !b.run(m.world) {
		return m.world, false
	}
	used := m.world.clone()
	used.Boxes[key] = b
	return used, true
}

func (m *model) write(key string) operation {
	word := m.newName("word")
	used, usable := m.afterUse(key)
	call := func(id string) error { return ErrorOf(m.n.TryShell(id, markLine(word))) }
	op := m.change("write", key, call, func(b *box) bool {
		b.State = sandbox.Running
		b.Content = content{word + "\n", word + "\n"}
		return usable
	})
	op.halfDone = []world{used}
	return op
}

func (m *model) pause(key string, filesOnly bool) operation {
	call := func(id string) error {
		return ErrorOf(m.n.Lifecycle.Pause(m.t.Context(), Project, id, sandbox.Content(filesOnly)))
	}
	return m.change(fmt.Sprintf("pause (files only: %t)", filesOnly), key, call, func(b *box) bool {
		b.State = sandbox.Paused
		if filesOnly {
			b.Content.Memory = ""
		}
		b.save()
		return !b.Lost
	})
}

func (m *model) resume(key string) operation {
	call := func(id string) error {
		return ErrorOf(m.n.Lifecycle.Resume(m.t.Context(), Project, id, lifecycle.ResumeRequest{}))
	}
	return m.change("resume", key, call, func(b *box) bool { return b.run(m.world) })
}

func (m *model) resize(key string) operation {
	cpus := m.world.Boxes[key].CPUs%4 + 1
	call := func(id string) error {
		return ErrorOf(m.n.Settings.Resize(m.t.Context(), Project, id, settings.Size{CPUs: cpus}))
	}
	return m.change("resize", key, call, func(b *box) bool {
		b.CPUs = cpus
		return true
	})
}

func (m *model) delete(key string) operation {
	op := operation{name: "delete " + key, done: m.world.clone()}
	op.call = func() error { return m.n.Lifecycle.Delete(m.t.Context(), Project, m.ids[key]) }
	op.refused = m.n.Record(m.ids[key]).EndReason == sandbox.Deleted
	delete(op.done.Boxes, key)
	return op
}

func (m *model) fork(key string) operation {
	const count = 2
	childKey := m.newName("box")
	request := sandbox.ForkRequest{ParentID: m.ids[key], Count: count, TTL: sandbox.NoTTL, IdempotencyKey: childKey}
	parent, found := m.world.Boxes[key]
	op := operation{name: "fork " + key + " as " + childKey, done: m.world.clone()}
	op.call = func() error { return ErrorOf(m.n.Branches.Fork(m.t.Context(), Project, request)) }
	op.refused = !found || parent.Lost || !m.world.hasRoomFor(count)
	for i := range count {
		op.done.Boxes[fmt.Sprint(childKey, ".", i)] = box{State: sandbox.Running, Content: parent.Content, CPUs: parent.CPUs}
	}
	return op
}

func (m *model) keyOf(id string) string {
	for key, known := range m.ids {
		if known == id {
			return key
		}
	}
	return ""
}

// promote has a fork go on as its parent. A fork that is paused is resumed first, even if the rest fails.
func (m *model) promote(key string) operation {
	parentKey := m.keyOf(m.n.Record(m.ids[key]).ParentID)
	parent, hasParent := m.world.Boxes[parentKey]
	used, usable := m.afterUse(key)
	op := operation{name: "promote " + key, refused: !hasParent || !usable, done: used.clone(), halfDone: []world{used}}
	op.call = func() error { return ErrorOf(m.n.Branches.Promote(m.t.Context(), Project, m.ids[key], "")) }

	promoted := used.Boxes[key]
	if !promoted.HasSave {
		promoted.Saved = parent.Saved
		promoted.HasSave = parent.HasSave
	}
	op.done.Boxes[parentKey] = promoted
	delete(op.done.Boxes, key)
	return op
}

// snapshot replaces any that has the name.
func (m *model) snapshot(key, name string) operation {
	call := func(id string) error {
		return ErrorOf(m.n.Snapshots.Take(m.t.Context(), Project, snapshots.Request{SandboxID: id, Name: name, Replace: true}))
	}
	op := m.change("snapshot "+name+" of", key, call, func(b *box) bool { return !b.Lost })
	op.done.Snapshots[name] = m.world.Boxes[key].Content
	return op
}

func (m *model) dropSnapshot(name string) operation {
	_, found := m.world.Snapshots[name]
	op := operation{name: "drop snapshot " + name, refused: !found, done: m.world.clone()}
	op.call = func() error { return m.n.Snapshots.Delete(m.t.Context(), Project, name) }
	delete(op.done.Snapshots, name)
	return op
}

func (m *model) rollBack(key, snapshot string) operation {
	saved, found := m.world.Snapshots[snapshot]
	call := func(id string) error { return ErrorOf(m.n.Branches.RollBack(m.t.Context(), Project, id, snapshot)) }
	return m.change("roll back to "+snapshot, key, call, func(b *box) bool {
		b.Content = saved
		b.save()
		return found && b.run(m.world)
	})
}

// rewind goes to the oldest step that the sandbox has.
func (m *model) rewind(key string) operation {
	page, err := m.n.History.Steps(m.t.Context(), Project, m.ids[key], 0, 1)
	if err != nil && errdefs.From(err).Code == errdefs.Internal {
		m.fail(err.Error())
	}
	var step sandbox.Step
	if len(page.Steps) > 0 {
		step = page.Steps[0]
	}
	call := func(id string) error { return ErrorOf(m.n.Branches.Rewind(m.t.Context(), Project, id, step.Number)) }
	return m.change(fmt.Sprint("rewind to step ", step.Number), key, call, func(b *box) bool {
		b.Content = m.storedContent(step.Snapshot)
		return step.Snapshot != "" && b.run(m.world)
	})
}

// savePersistent saves all that have been paused on request. It returns no error, so the test asks their records.
func (m *model) savePersistent() operation {
	op := operation{name: "save the persistent ones", done: m.world.clone()}
	var saved []string
	for key, b := range m.world.Boxes {
		record := m.n.Record(m.ids[key])
		if b.State == sandbox.Running && record.IsPersistent() {
			b.save()
			op.done.Boxes[key] = b
			saved = append(saved, key)
		}
	}
	op.halfDone = []world{m.world}
	for _, key := range saved {
		for _, without := range op.halfDone {
			with := without.clone()
			with.Boxes[key] = op.done.Boxes[key]
			op.halfDone = append(op.halfDone, with)
		}
	}
	op.call = func() error {
		m.n.Autosave.SaveAll(m.t.Context())
		for _, key := range saved {
			record := m.n.Record(m.ids[key])
			if m.storedContent(record.Snapshot) != op.done.Boxes[key].Saved {
				return fmt.Errorf("%s was not saved: %s", key, strings.TrimSpace(record.Notice))
			}
		}
		return nil
	}
	return op
}

func (m *model) machineDies(key string) {
	if m.world.Boxes[key].State != sandbox.Running {
		return
	}
	op := operation{name: "the machine dies of " + key, done: m.world.clone()}
	op.call = func() error {
		m.n.Machine(m.ids[key]).Die(sandbox.Death{})
		return nil
	}
	op.done.loseMachine(key)
	m.run(op, fault{})
}

func (m *model) serverCrashes() {
	call := func() error {
		m.n.Crash()
		return m.n.TryStart()
	}
	m.run(operation{name: "the server crashes", call: call, done: m.world}, fault{})
}

func (m *model) hostReboots() {
	op := operation{name: "the host reboots", done: m.world.clone()}
	op.call = func() error {
		m.n.Reboot()
		return nil
	}
	for key := range m.world.Boxes {
		op.done.loseMachine(key)
	}
	m.run(op, fault{})
}
