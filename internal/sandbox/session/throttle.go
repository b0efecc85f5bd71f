package session

import (
	"context"
	"sync"
	"time"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/tasks"
)

const (
	sampleInterval = 25 * time.Millisecond
	longestHold    = 400 * time.Millisecond
	// longestWait keeps a hundred long commands from holding up the next one for good.
	longestWait = 5 * time.Second
	// Even a sandbox that only waits for a CPU uses more than idleCPU in an interval.
	idleCPU = 200 * time.Microsecond
)

// throttle lets only a few sandboxes begin commands at once. A sandbox that waits for a CPU still spends
// some on its timers, so a hundred short commands at once take four times as long as they do in turns.
type throttle struct {
	slots tasks.Slots
	// holders has the id of each machine that has, or waits for, a slot.
	holders sync.Map
}

// wait returns when a command may begin. A machine needs only one slot for all its commands.
func (t *throttle) wait(ctx context.Context, machine sandbox.Machine) {
	if _, isHolder := t.holders.LoadOrStore(machine.ID(), nil); isHolder {
		return
	}
	waiting, cancel := context.WithTimeout(ctx, longestWait)
	defer cancel()
	if t.slots.Take(waiting) != nil {
		t.holders.Delete(machine.ID())
		return
	}
	go func() {
		defer t.holders.Delete(machine.ID())
		defer t.slots.Free()
		awaitIdle(ctx, machine)
	}()
}

// awaitIdle returns when the machine stops computing, when ctx ends, or after a short while.
func awaitIdle(ctx context.Context, machine sandbox.Machine) {
	var before time.Duration
	for began := time.Now(); time.Since(began) < longestHold; {
		if tasks.Sleep(ctx, sampleInterval) != nil {
			return
		}
		used := machine.CPUTime()
		if used-before < idleCPU {
			return
		}
		before = used
	}
}
