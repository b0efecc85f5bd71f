package agent

import (
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// burstLength is how many commands must follow each other closely to make a burst.
const burstLength = 8

// burst gives the agent a second processor for as long as commands come back to back.
//
// Otherwise it has one, since waking a second thread costs more than the work that it would take over.
// But in a burst it is always starting the next shell, which holds a processor until that shell's exec.
type burst struct {
	setProcessors func(int)

	mu       sync.Mutex
	commands int
	// calm ends the burst.
	calm *time.Timer
}

// noteCommand is told whether the command has closely followed the last one.
func (b *burst) noteCommand(hurried bool) {
	if !hurried {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.calm == nil {
		b.calm = time.AfterFunc(hurriedGap, b.end)
	} else {
		b.calm.Reset(hurriedGap)
	}
	b.commands++
	if b.commands == burstLength {
		b.setProcessors(2)
	}
}

func (b *burst) end() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.commands >= burstLength {
		b.setProcessors(1)
	}
	b.commands = 0
}

// useProcessors takes no more than the sandbox has CPUs now, which a resize may have changed.
func useProcessors(wanted int) {
	var cpus unix.CPUSet
	_ = unix.SchedGetaffinity(0, &cpus) // After a failure the set is empty, and one is used.
	runtime.GOMAXPROCS(max(1, min(wanted, cpus.Count())))
}
