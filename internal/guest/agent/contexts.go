package agent

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"ramet/internal/guest"
	"ramet/internal/guest/wire"
	"ramet/internal/sys/errdefs"
)

// interpreter is a context. Its cells run one at a time.
type interpreter struct {
	guest.Context
	// lock is taken by a send, so that a cell can stop waiting for it.
	lock chan struct{}
	// interrupt is received from while a cell runs.
	interrupt chan struct{}
	// driver is written under lock.
	driver atomic.Pointer[driver]
}

func (in *interpreter) unlock() { <-in.lock }

func (in *interpreter) isDead() bool {
	d := in.driver.Load()
	return d == nil || d.dead()
}

type interpreters struct {
	mu   sync.Mutex
	byID map[string]*interpreter
	made int
}

func (in *interpreter) describe() guest.Context {
	described := in.Context
	switch {
	case len(in.lock) > 0:
		described.State = "busy"
	case in.isDead():
		described.State = "dead"
	default:
		described.State = "idle"
	}
	return described
}

func (all *interpreters) list() []*interpreter {
	all.mu.Lock()
	defer all.mu.Unlock()
	return slices.SortedFunc(maps.Values(all.byID), func(a, b *interpreter) int { return strings.Compare(a.ID, b.ID) })
}

func (all *interpreters) get(id string) (*interpreter, error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if in := all.byID[id]; in != nil {
		return in, nil
	}
	return nil, &errdefs.Error{Code: errdefs.NotFound, Field: "context", Message: fmt.Sprintf("the sandbox has no context %q", id)}
}

// claim returns the context with an id. If it is fresh, the caller holds its lock.
func (all *interpreters) claim(wanted guest.Context) (in *interpreter, fresh bool, err error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if in := all.byID[wanted.ID]; in != nil {
		return in, false, nil
	}
	if len(all.byID) >= guest.MaxContexts {
		return nil, false, errdefs.New(errdefs.LimitReached, "a sandbox has at most %d contexts; delete one", guest.MaxContexts)
	}
	if all.byID == nil {
		all.byID = make(map[string]*interpreter)
	}
	all.made++
	wanted.Number = all.made
	in = &interpreter{Context: wanted, lock: make(chan struct{}, 1), interrupt: make(chan struct{})}
	in.lock <- struct{}{}
	all.byID[in.ID] = in
	return in, true, nil
}

func (all *interpreters) forget(in *interpreter) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byID[in.ID] == in {
		delete(all.byID, in.ID)
	}
}

// restored has interpreters seed the generators that package reseed leaves alone: before the next cell, or now if one is running.
func (all *interpreters) restored(as *guest.Identity) {
	if as.RepeatRandom {
		return
	}
	for _, in := range all.list() {
		d := in.driver.Load()
		if d == nil {
			continue
		}
		isResume := as.BootID == ""
		// A seed that is still to be used has been saved too, and another restore would use it again.
		if as.Diverge || d.seed.Load() != 0 || (in.Language == guest.Bash && !isResume) {
			d.seed.Store(as.Seed | 1)
		}
		if as.Diverge && d.cell.Load() != nil && in.Language == guest.Python {
			_ = unix.Kill(d.pid, unix.SIGURG) // It may have died.
		}
	}
}

// openContext returns a context, and starts it if it is new.
func (a *agent) openContext(wanted guest.Context, env map[string]string) (*interpreter, error) {
	in, fresh, err := a.interpreters.claim(wanted)
	if err != nil || !fresh {
		return in, err
	}
	defer in.unlock()
	if err := a.startDriver(in, env); err != nil {
		a.interpreters.forget(in)
		return nil, err
	}
	return in, nil
}

// stopAndLock ends the interpreter with all that it started, and returns with its lock.
func (in *interpreter) stopAndLock() {
	for {
		if d := in.driver.Load(); d != nil {
			d.stop("the context was restarted or deleted")
		}
		select {
		case in.lock <- struct{}{}:
			if in.isDead() {
				return
			}
			in.unlock() // A driver was being started.
		case <-time.After(10 * time.Millisecond):
		}
	}
}

func (a *agent) contexts(request *guest.ContextRequest, stream *wire.Stream) error {
	if request.Op == guest.ListContexts {
		for _, in := range a.interpreters.list() {
			if err := stream.SendJSON(guest.TagValue, in.describe()); err != nil {
				return err
			}
		}
		return nil
	}
	a.activity.note()
	in, err := a.changeContext(request)
	if err != nil {
		return err
	}
	return stream.SendJSON(guest.TagValue, in.describe())
}

func (a *agent) changeContext(request *guest.ContextRequest) (*interpreter, error) {
	if request.Op == guest.CreateContext {
		return a.openContext(request.Context, request.Env)
	}
	in, err := a.interpreters.get(request.ID)
	if err != nil {
		return nil, err
	}
	switch request.Op {
	case guest.InterruptContext:
		select {
		case in.interrupt <- struct{}{}:
		default: // No cell is running.
		}
	case guest.RestartContext:
		in.stopAndLock()
		defer in.unlock()
		return in, a.startDriver(in, request.Env)
	case guest.DeleteContext:
		a.interpreters.forget(in)
		in.stopAndLock()
		in.unlock()
	}
	return in, nil
}
