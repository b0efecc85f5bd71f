package stack

import (
	"maps"
	"slices"

	"gvisor.dev/gvisor/pkg/sync"
	"gvisor.dev/gvisor/pkg/tcpip"
)

// tracked has the stack of each network namespace.
var tracked = struct {
	sync.Mutex
	stacks map[*Stack]struct{}
}{stacks: make(map[*Stack]struct{})}

// Delivering is held for reading by a link that delivers a packet from a goroutine of its own.
var Delivering sync.RWMutex

// Track makes s one of All.
func (s *Stack) Track() {
	tracked.Lock()
	defer tracked.Unlock()
	tracked.stacks[s] = struct{}{}
}

// Retire takes a closed stack out of All. It removes the devices at once: the end of a veth
// changes its peer's stack, which must not happen in the background while that is being saved.
func (s *Stack) Retire() {
	tracked.Lock()
	delete(tracked.stacks, s)
	tracked.Unlock()
	for id := range s.NICInfo() {
		_ = s.RemoveNIC(id) // It may have gone with its peer.
	}
}

// All returns the stacks of all network namespaces.
func All() []*Stack {
	tracked.Lock()
	defer tracked.Unlock()
	return slices.Collect(maps.Keys(tracked.stacks))
}

// PauseAll stops all traffic within the guest, whose tasks and timers must have stopped.
func PauseAll() {
	Delivering.Lock()
	for _, s := range All() {
		s.Pause()
	}
}

// ResumeAll undoes PauseAll, and thaws the endpoints that a save froze.
func ResumeAll() {
	for _, s := range All() {
		s.Resume()
	}
	Delivering.Unlock()
}

// RestoreAll starts the stacks that were loaded. They cannot go one by one,
// since a TCP listener waits for the connections of all stacks.
func RestoreAll() {
	Delivering.Lock()
	endpoints := make(map[*Stack][]RestoredEndpoint)
	for _, s := range All() {
		endpoints[s] = s.takeRestoredEndpoints()
		s.restoreDevices()
	}
	for s, ofStack := range endpoints {
		for _, endpoint := range ofStack {
			endpoint.Restore(s)
		}
	}
	tcpip.AsyncLoading.Wait()
	ResumeAll()
	for _, run := range afterRestore {
		run()
	}
	afterRestore = nil
}

var afterRestore []func()

// AfterRestore has RestoreAll end with a call of run. It may be called only by a load.
func AfterRestore(run func()) {
	afterRestore = append(afterRestore, run)
}

func (s *Stack) takeRestoredEndpoints() []RestoredEndpoint {
	s.mu.Lock()
	defer s.mu.Unlock()
	endpoints := s.restoredEndpoints
	s.restoredEndpoints = nil
	return endpoints
}

// restoreDevices brings back the devices, routes and rules, and leaves the stack paused.
func (s *Stack) restoreDevices() {
	s.ResetConfig()
	s.mu.Lock()
	for _, device := range s.preservedNICs {
		if device.IsLoopback() {
			s.loopbackNIC = device
		}
	}
	s.mu.Unlock()
	s.tables.connections.rng = s.insecureRNG
	s.tables.connections.table.restore()
	s.Restore()
	s.Pause()
}
