package sandbox

import (
	"context"
	"time"
)

const (
	paceInterval = 25 * time.Millisecond
	longestPace  = 400 * time.Millisecond
	// longestWait keeps a hundred long commands from holding up the next one for good.
	longestWait = 5 * time.Second
	// A sandbox that only waits for a CPU uses more than idleCPU in an interval.
	idleCPU = 200 * time.Microsecond
)

// pace waits for one of a few slots in which to begin a command. A sandbox that
// waits for a CPU still spends some on its timers, so a hundred short commands
// at once take four times as long as they do in turns.
//
// A sandbox needs only one slot for all its commands, and gives it up when ctx
// ends, when it stops computing, or after a short while.
func (g *Guest) pace(ctx context.Context) {
	in, slots := g.instance, g.manager.commandSlots
	if !in.paced.CompareAndSwap(false, true) {
		return
	}
	waiting, cancel := context.WithTimeout(ctx, longestWait)
	defer cancel()
	select {
	case slots <- struct{}{}:
	case <-waiting.Done():
		in.paced.Store(false)
		return
	}
	go func() {
		defer in.paced.Store(false)
		defer func() { <-slots }()
		var used time.Duration
		for began := time.Now(); time.Since(began) < longestPace; {
			select {
			case <-ctx.Done():
				return
			case <-time.After(paceInterval):
			}
			before := used
			if used = in.machine.CPUTime(); used-before < idleCPU {
				return
			}
		}
	}()
}
