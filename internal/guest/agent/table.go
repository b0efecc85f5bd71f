package agent

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"ramet/internal/guest"
	"ramet/internal/sys/errdefs"
)

// What the agent remembers. It lives in the sandbox's own memory.
const (
	outputPerProcess = 2 << 20
	outputFloor      = 128 << 10
	// outputBudget is shared by the running processes, and again by the ended ones.
	outputBudget = 16 << 20
	keptEnded    = 256
	// keptKeys is how many forgotten commands are still kept from running twice.
	keptKeys = 10000
)

type processTable struct {
	running atomic.Int64

	mu        sync.Mutex
	byID      map[string]*process
	ended     []*process // oldest first
	endedSize int
	forgotten []string // oldest first
}

func (t *processTable) outputCapacity() int {
	return min(outputPerProcess, max(outputFloor, outputBudget/int(max(1, t.running.Load()))))
}

// claim returns the process with an id, and whether the caller is
// the one to start it.
func (t *processTable) claim(id, fingerprint string) (p *process, fresh bool, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if p := t.byID[id]; p != nil {
		if p.fingerprint != fingerprint {
			return nil, false, errdefs.New(errdefs.Conflict, "this Idempotency-Key was used for a different command")
		}
		return p, false, nil
	}
	if fingerprint != "" && slices.Contains(t.forgotten, id) {
		return nil, false, errdefs.New(errdefs.Conflict, "the command with this Idempotency-Key was cancelled, or has run and its result is no longer kept")
	}
	if t.byID == nil {
		t.byID = make(map[string]*process)
	}
	p = &process{
		fingerprint: fingerprint,
		output:      newOutputLog(t.outputCapacity),
		started:     make(chan struct{}),
		cancelled:   make(chan struct{}),
		inputLock:   make(chan struct{}, 1),
	}
	p.cancel = sync.OnceFunc(func() { close(p.cancelled) })
	t.byID[id] = p
	t.running.Add(1)
	return p, true, nil
}

// abandon forgets a process that could not be started, so that it may be tried again.
func (t *processTable) abandon(id string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.byID, id)
	t.running.Add(-1)
}

// retire records an end, and forgets the oldest processes if too much is kept.
func (t *processTable) retire(p *process) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.running.Add(-1)
	t.ended = append(t.ended, p)
	p.keptBytes = p.output.bytesKept()
	t.endedSize += p.keptBytes
	for len(t.ended) > keptEnded || t.endedSize > outputBudget {
		oldest := t.ended[0]
		t.ended[0] = nil
		t.ended = t.ended[1:]
		t.endedSize -= oldest.keptBytes
		delete(t.byID, oldest.info.ID)
		if oldest.fingerprint != "" {
			t.barLocked(oldest.info.ID)
		}
	}
}

// barLocked keeps an id from being started.
func (t *processTable) barLocked(id string) {
	if len(t.forgotten) >= keptKeys {
		t.forgotten = t.forgotten[1:]
	}
	t.forgotten = append(t.forgotten, id)
}

// findOrBar bars both ids if neither is known, since a cancel can overtake its start.
func (t *processTable) findOrBar(ids *guest.Cancel) (command, cell *process) {
	t.mu.Lock()
	defer t.mu.Unlock()
	command = t.byID[ids.Command]
	cell = t.byID[ids.Cell]
	if command == nil && cell == nil {
		t.barLocked(ids.Command)
		t.barLocked(ids.Cell)
	}
	return command, cell
}

// wakeWriters has those that wait for a reader look again.
func (t *processTable) wakeWriters() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range t.byID {
		p.output.wake()
	}
}

// processKinds says whether a search of the table also finds cells.
type processKinds int

const (
	commandsOnly processKinds = iota
	commandsAndCells
)

// finds waits for a process that is being started.
func (kinds processKinds) finds(p *process) bool {
	return p.awaitStart() == nil && (kinds == commandsAndCells || !p.isCell)
}

func (t *processTable) get(id string) (*process, error) { return t.find(id, commandsOnly) }

func (t *processTable) find(id string, among processKinds) (*process, error) {
	t.mu.Lock()
	p := t.byID[id]
	t.mu.Unlock()
	if p == nil || !among.finds(p) {
		return nil, errdefs.New(errdefs.NotFound, "the sandbox has no process %q", id)
	}
	return p, nil
}

// all returns the processes, oldest first.
func (t *processTable) all(among processKinds) []*process {
	t.mu.Lock()
	all := slices.Collect(maps.Values(t.byID))
	t.mu.Unlock()
	all = slices.DeleteFunc(all, func(p *process) bool { return !among.finds(p) })
	slices.SortFunc(all, func(a, b *process) int { return a.info.StartedAt.Compare(b.info.StartedAt) })
	return all
}
