package sandboxtest

import (
	"errors"
	"sync"
)

// ErrInjected is an error for a test to inject. It has no class, like an unexpected failure of the host.
var ErrInjected = errors.New("an injected failure")

// errCrashed is the result of every call that a crashed server makes.
var errCrashed = errors.New("the server has crashed")

// Faults decides which calls of the ports fail or wait. A call is named by its port and its method, such
// as "Store.CommitSandboxes", "Machine.Snapshot" or "Agent.Identify". A call that fails has no effect.
// The zero value lets all calls through.
type Faults struct {
	mu      sync.Mutex
	counts  map[string]int
	failing map[string]error
	gates   map[string]*Gate
	planned *PlannedFault
	crashed bool
}

// PlannedFault is a failure that waits for its call.
type PlannedFault struct {
	faults    *Faults
	callsLeft int
	err       error
	hit       string
}

// FailNth makes the n-th call of any port fail, counting from 1.
func (f *Faults) FailNth(n int, err error) *PlannedFault {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.planned = &PlannedFault{faults: f, callsLeft: n, err: err}
	return f.planned
}

// CrashAtNth makes the n-th call and all later calls fail, until the node restarts. The host and the
// database are then as a server leaves them that dies just before that call.
func (f *Faults) CrashAtNth(n int) *PlannedFault {
	return f.FailNth(n, errCrashed)
}

// Hit returns the call that has failed, or nothing if there have been too few calls so far.
func (p *PlannedFault) Hit() string {
	p.faults.mu.Lock()
	defer p.faults.mu.Unlock()
	return p.hit
}

// Cancel withdraws the fault, if it is still waiting.
func (p *PlannedFault) Cancel() {
	p.faults.mu.Lock()
	defer p.faults.mu.Unlock()
	if p.faults.planned == p {
		p.faults.planned = nil
	}
}

// Fail makes each call of one name fail, until the test calls repair.
func (f *Faults) Fail(call string, err error) (repair func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.failing == nil {
		f.failing = make(map[string]error)
	}
	f.failing[call] = err
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.failing, call)
	}
}

// Gate keeps one call waiting, so that a test can do something else at just that point.
type Gate struct {
	reached chan struct{}
	opened  chan struct{}
}

// Block makes the next call of one name wait until the test opens the gate.
func (f *Faults) Block(call string) *Gate {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.gates == nil {
		f.gates = make(map[string]*Gate)
	}
	gate := &Gate{reached: make(chan struct{}), opened: make(chan struct{})}
	f.gates[call] = gate
	return gate
}

// Await returns once the call waits at the gate.
func (g *Gate) Await() { <-g.reached }

// Open lets the call go on.
func (g *Gate) Open() { close(g.opened) }

// Count returns how many calls of one name there have been.
func (f *Faults) Count(call string) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.counts[call]
}

// enter begins each call of a port that can fail.
func (f *Faults) enter(call string) error {
	gate := f.takeGate(call)
	if gate != nil {
		close(gate.reached)
		<-gate.opened
	}
	return f.outcome(call)
}

func (f *Faults) takeGate(call string) *Gate {
	f.mu.Lock()
	defer f.mu.Unlock()
	gate := f.gates[call]
	delete(f.gates, call)
	return gate
}

func (f *Faults) outcome(call string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.crashed {
		return errCrashed
	}
	if f.counts == nil {
		f.counts = make(map[string]int)
	}
	f.counts[call]++

	planned := f.planned
	if planned == nil {
		return f.failing[call]
	}
	planned.callsLeft--
	if planned.callsLeft > 0 {
		return f.failing[call]
	}
	f.planned = nil
	f.crashed = errors.Is(planned.err, errCrashed)
	planned.hit = call
	return planned.err
}

func (f *Faults) hasCrashed() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.crashed
}

func (f *Faults) setCrashed(crashed bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.crashed = crashed
}
