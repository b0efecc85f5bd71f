package agent

import (
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// reaper is the only caller of wait: PID 1 must collect every orphan, and a
// second caller would steal statuses from the first.
type reaper struct {
	onOrphan func()
	started  chan struct{}
	// forking is held from a fork until its child is in the table.
	forking sync.RWMutex

	mu       sync.Mutex
	children map[int]*child
}

// child is a process that the agent started.
type child struct {
	pid int
	// exited is closed once status is set.
	exited chan struct{}
	status unix.WaitStatus
	// stopped is set if a signal has ever stopped it. It is guarded by reaper.mu.
	stopped bool
}

func newReaper() *reaper {
	return &reaper{started: make(chan struct{}, 1), children: make(map[int]*child)}
}

func (r *reaper) spawn(program string, argv []string, attributes *syscall.ProcAttr) (*child, error) {
	r.forking.RLock()
	defer r.forking.RUnlock()
	pid, err := syscall.ForkExec(program, argv, attributes)
	if err != nil {
		return nil, err
	}
	c := &child{pid: pid, exited: make(chan struct{})}
	r.mu.Lock()
	r.children[pid] = c
	r.mu.Unlock()
	select {
	case r.started <- struct{}{}:
	default:
	}
	return c, nil
}

// untouched reports whether c is alive, and was never stopped.
func (r *reaper) untouched(c *child) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.children[c.pid] == c && !c.stopped
}

func (r *reaper) run() {
	for {
		pid, status, errno := waitForChild()
		if errno == unix.ECHILD {
			<-r.started
		}
		if errno != 0 {
			continue
		}
		if r.deliver(pid, status) {
			continue
		}
		r.forking.Lock()
		known := r.deliver(pid, status)
		r.forking.Unlock()
		if !known {
			r.onOrphan()
		}
	}
}

func (r *reaper) deliver(pid int, status unix.WaitStatus) (known bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	c := r.children[pid]
	if c == nil {
		return false
	}
	if status.Stopped() {
		c.stopped = true
		return true
	}
	delete(r.children, pid)
	c.status = status
	close(c.exited)
	return true
}
