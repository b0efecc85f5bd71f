package sandbox

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"ramet/internal/sys/errdefs"
)

// A move is a pause, a change of owner and a resume. A sandbox that one has left paused is resumed without being asked.

// Locate returns the node that is to serve a request for a sandbox. If that is this one, the caller must call leave afterwards.
// project is needed only for a name. sent says that another node has chosen this one.
func (m *Manager) Locate(ctx context.Context, project, idOrName string, sent bool) (node string, leave func(), err error) {
	id, err := m.resolve(ctx, project, idOrName)
	if errdefs.Is(err, errdefs.NotFound) {
		return m.node(), func() {}, nil
	} else if err != nil {
		return "", nil, err
	} else if leave, err = m.visits.enter(ctx, id); err != nil {
		return "", nil, err
	}
	record, err := m.Find(ctx, id)
	if errdefs.Is(err, errdefs.NotFound) {
		return m.node(), leave, nil
	} else if node = record.Node; err == nil && record.State == Paused && (node == "" || node == m.node()) {
		node, err = m.findRoom(ctx, record, sent && node == "")
	}
	if err != nil || node != m.node() {
		leave()
	}
	return node, leave, err
}

// findRoom returns the node that a paused sandbox is to resume on. It claims it or gives it up to suit.
func (m *Manager) findRoom(ctx context.Context, paused Record, chosen bool) (node string, err error) {
	node = m.node()
	if !chosen {
		nodes, err := m.config.Fleet.Candidates(ctx, paused.need())
		if err != nil && !errdefs.Is(err, errdefs.Invalid) {
			return "", err
		} else if len(nodes) > 0 && (paused.Node == "" || !slices.Contains(nodes, node)) {
			node = nodes[0]
		}
	}
	if node == paused.Node || (node != m.node() && paused.Node == "") {
		return node, nil
	}
	err = m.change(ctx, paused.Project, paused.ID, func(*instance) error {
		node = m.node()
		return nil
	}, func(paused Record) error {
		if node == m.node() {
			return nil
		}
		return m.releasePaused(paused)
	})
	if owner, is := ownerIn(err); is {
		return owner, nil
	} else if errdefs.Is(err, errdefs.NotFound) || errdefs.Is(err, errdefs.SandboxEnded) {
		return m.node(), nil
	}
	return node, err
}

func (m *Manager) releasePaused(paused Record) error {
	err := m.share(paused, true, paused.Snapshot) // It may have fallen back on its pause, and have later steps.
	if err == nil {
		err = m.config.Fleet.ReleaseSandbox(context.Background(), paused.ID)
	}
	if err == nil {
		m.discard(paused.Snapshot)
		m.requestCollection()
	}
	return err
}

// ReleasePaused gives up all of this node's paused sandboxes.
func (m *Manager) ReleasePaused(ctx context.Context) error {
	all, err := m.config.Store.Sandboxes(ctx, Query{State: Paused, Node: m.node()})
	for i := 0; err == nil && i < len(all); i++ {
		err = m.Release(ctx, all[i].ID)
	}
	return err
}

// Release gives up a sandbox, if it is paused and this node's.
func (m *Manager) Release(ctx context.Context, id string) error {
	record, err := m.Find(ctx, id)
	if err == nil {
		err = m.change(ctx, record.Project, id, func(*instance) error { return nil }, m.releasePaused)
	}
	if _, taken := ownerIn(err); taken || errdefs.Is(err, errdefs.NotFound) || errdefs.Is(err, errdefs.SandboxEnded) {
		return nil
	}
	return err
}

// giveUp leaves a sandbox paused, and with no owner.
func (m *Manager) giveUp(ctx context.Context, project, id, why string) (record Record, err error) {
	err = m.change(ctx, project, id, func(in *instance) error {
		if err := m.pauseLocked(in, false, Moved, why); err != nil {
			return err
		}
		record = in.record
		return m.releasePaused(record)
	}, func(paused Record) error {
		record = paused
		return m.releasePaused(record)
	})
	return record, err
}

// arrive runs a sandbox on that a move has paused.
func (m *Manager) arrive(ctx context.Context, project, id string) (record Record, err error) {
	err = m.change(ctx, project, id, func(in *instance) error {
		record = in.record
		return nil
	}, func(paused Record) (err error) {
		if record = paused; paused.Cause == Moved {
			record, err = m.resumeLocked(ctx, paused, ResumeRequest{cause: Moved})
		}
		return err
	})
	return record, err
}

// offeredKey marks a resume that is not to wait for room.
type offeredKey struct{}

// takeOffer is arrive for a node that is being emptied. That must not wait for room, which may come only with its own replacement.
func (m *Manager) takeOffer(ctx context.Context, project, id string) (Record, error) {
	briefly, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	unlock, err := m.lockKey(briefly, project, changeKey+id)
	if err != nil { // A request has it, and may be waiting.
		return Record{}, cmp.Or[error](context.Cause(ctx), elsewhere{m.node()})
	}
	unlock()
	record, err := m.arrive(context.WithValue(ctx, offeredKey{}, true), project, id)
	if isDeclined(err) {
		err = cmp.Or(m.Release(ctx, id), err)
	}
	return record, err
}

// sendOn has the best node resume a sandbox that was given up. Without one, it comes back.
func (m *Manager) sendOn(ctx context.Context, paused Record) (node string, err error) {
	nodes, _ := m.config.Fleet.Candidates(ctx, paused.need())
	if others := slices.DeleteFunc(slices.Clone(nodes), func(node string) bool { return node == m.node() }); len(others) > 0 {
		nodes = others
	}
	arrive := Errand{Project: paused.Project, ID: paused.ID, Arrive: true}
	for _, node = range append(nodes, m.node()) {
		_, _, err = m.ask(ctx, node, arrive)
		if owner, is := ownerIn(err); is && owner != node { // A request has come first, and may not have resumed it yet.
			node = owner
			_, _, err = m.ask(ctx, node, arrive)
		}
		if !isDeclined(err) {
			break
		}
	}
	if owner, is := ownerIn(err); is {
		return owner, nil
	}
	return node, err
}

// hasRoomElsewhere returns why a sandbox must stay, if it must.
func (m *Manager) hasRoomElsewhere(ctx context.Context, record Record) error {
	if record.Template == BuildLabel {
		return errors.New("it is a step of a build")
	} else if record.GPUs > 0 {
		return errStaysWithGPUs
	}
	need := record.need()
	need.Memory = ThisNode
	isOther := func(node string) bool { return node != m.node() }
	nodes, err := m.config.Fleet.Candidates(ctx, need)
	if err != nil || slices.ContainsFunc(nodes, isOther) {
		return err
	} else if need.IsTied() {
		return errors.New("its volumes or its link keep it here")
	}
	need.States = States{}
	if nodes, _ := m.config.Fleet.Candidates(ctx, need); slices.ContainsFunc(nodes, isOther) {
		return errors.New("the nodes that have room cannot read the format of its state; upgrade one")
	}
	return errors.New("no other node has room for it")
}

// ThisNode as a Need's Memory stands for what runs here.
const ThisNode = "(here)"

// Move runs a sandbox on another node, with its memory, and returns that. If it fails, the sandbox runs on.
func (m *Manager) Move(ctx context.Context, record Record, why string) (node string, err error) {
	ctx, done, err := m.beginRequest(context.WithoutCancel(ctx))
	if err != nil {
		return "", err
	}
	defer done()
	if err := m.hasRoomElsewhere(ctx, record); err != nil {
		return "", err
	}
	defer m.visits.close(ctx, record.ID)()
	if record, err = m.giveUp(ctx, record.Project, record.ID, why); err != nil || record.Cause != Moved {
		return "", err
	}
	return m.sendOn(ctx, record)
}

// MoveTogether pauses some sandboxes and holds back the requests for a key, while between moves what ties them here.
func (m *Manager) MoveTogether(ctx context.Context, key string, which func(Record) bool, why string, between func() error) (moved map[string]string, err error) {
	ctx, done, err := m.beginRequest(context.WithoutCancel(ctx))
	if err != nil {
		return nil, err
	}
	defer done()
	reopen := m.visits.close(ctx, key)
	if m.visits.after(key, func(*door) {}) > 0 {
		err = errors.New("requests are using them")
	}
	var paused []Record
	tied := func() []Record { return slices.DeleteFunc(m.Running(), func(r Record) bool { return !which(r) }) }
	for left := tied(); err == nil && len(left) > 0; left = tied() {
		defer m.visits.close(ctx, left[0].ID)()
		var record Record
		if record, err = m.giveUp(ctx, left[0].Project, left[0].ID, why); err == nil {
			paused = append(paused, record)
		} else if errdefs.Is(err, errdefs.NotFound) || errdefs.Is(err, errdefs.SandboxEnded) {
			err = nil
		}
	}
	if err == nil {
		err = between()
	}
	reopen()
	moved = make(map[string]string)
	for _, record := range paused {
		node, failure := m.sendOn(ctx, record)
		moved[record.ID], err = node, cmp.Or(err, failure)
	}
	return moved, err
}

// VolumesKey is that of a project's volumes, for Visit and MoveTogether.
func VolumesKey(project string) string { return "volumes " + project }

// Visit counts a request for something besides a sandbox that MoveTogether can move.
func (m *Manager) Visit(ctx context.Context, key string) (leave func(), err error) {
	return m.visits.enter(ctx, key)
}

// Running returns this node's sandboxes.
func (m *Manager) Running() (records []Record) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, in := range m.live {
		records = append(records, in.record)
	}
	return records
}

// bring leaves a sandbox with this node, or with none.
func (m *Manager) bring(ctx context.Context, project, id string) (wasRunning bool, err error) {
	record, err := m.Get(ctx, project, id)
	if err != nil || record.State == Ended || record.Node == m.node() || record.Node == "" {
		return false, err
	}
	record, _, err = m.ask(ctx, record.Node, Errand{Project: project, ID: record.ID, Release: true})
	return record.Cause == Moved, err
}

// checkHome refuses to run a sandbox apart from its volumes or its link.
func (m *Manager) checkHome(ctx context.Context, record Record) error {
	if need := record.need(); m.config.Fleet != nil && need.IsTied() {
		if home, err := m.config.Fleet.Home(ctx, need); err != nil {
			return err
		} else if home != "" && home != m.node() {
			return &Declined{errMoving}
		}
	}
	return nil
}

// enterHome is checkHome, and keeps the volumes from moving until the sandbox has started.
func (m *Manager) enterHome(ctx context.Context, record Record) (leave func(), err error) {
	if leave = func() {}; record.need().Volumes {
		if leave, err = m.visits.enter(ctx, VolumesKey(record.Project)); err != nil {
			return nil, err
		}
	}
	if err = m.checkHome(ctx, record); err != nil {
		leave()
	}
	return leave, err
}

// errVolumesMoving has change wait for the move, and begin again.
var errVolumesMoving = errors.New("the project's volumes are moving")

// enterHomeLocked is enterHome for a caller that holds a sandbox's lock, and so must not wait for a move.
func (m *Manager) enterHomeLocked(ctx context.Context, record Record) (leave func(), err error) {
	leave = func() {}
	if record.need().Volumes {
		leave = m.visits.tryToEnter(VolumesKey(record.Project))
	}
	if leave == nil {
		return nil, errVolumesMoving
	}
	if err := m.checkHome(ctx, record); err != nil {
		leave()
		return nil, err
	}
	return leave, nil
}

// moveLocked pauses a sandbox for a node that has room, and reports whether it has.
func (m *Manager) moveLocked(in *instance, why string) bool {
	if m.config.Fleet == nil || m.hasRoomElsewhere(m.ctx, in.record) != nil || m.pauseLocked(in, false, Moved, why) != nil {
		return false
	}
	paused := in.record
	m.tasks.Go(func() { m.finishMove(paused) })
	return true
}

func (m *Manager) finishMove(paused Record) {
	defer m.visits.close(m.ctx, paused.ID)()
	m.handOn(paused)
}

func (m *Manager) handOn(paused Record) {
	err := m.change(m.ctx, paused.Project, paused.ID, func(*instance) error { return errMoving }, m.releasePaused)
	if err == nil {
		_, err = m.sendOn(m.ctx, paused)
	}
	if err != nil && !errdefs.Is(err, errdefs.Stopping) && !errdefs.Is(err, errdefs.NotFound) {
		m.config.Log.Warn("a sandbox stays paused in the middle of a move, for now", "id", paused.ID, "error", err)
	}
}

// FinishMoves resumes the sandboxes whose moves have been cut short.
func (m *Manager) FinishMoves(ctx context.Context) error {
	done, err := m.begin()
	if err != nil {
		return nil //nolint:nilerr // The next server does it.
	}
	defer done()
	stranded, err := m.config.Fleet.SandboxesInTransit(ctx, now().Add(-10*time.Second))
	for _, paused := range stranded {
		if nodes, _ := m.config.Fleet.Candidates(ctx, paused.need()); len(nodes) > 0 {
			m.finishMove(paused)
		}
	}
	return err
}
