package agent

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"ramet/internal/guest"
	"ramet/internal/guest/wire"
)

// process follows one command from its start to its end.
type process struct {
	fingerprint string
	output      *outputLog
	// started is closed once the start has been tried. Then either startErr is
	// set, or spawned and info are.
	started  chan struct{}
	startErr error
	*spawned
	info guest.Process
	// A cell has no process of its own, and is in the table only to be followed.
	isCell bool
	code   string
	// cancel closes cancelled, which interrupts a cell or keeps it from running.
	cancel    func()
	cancelled chan struct{}
	note      atomic.Pointer[string]
	// starters counts the requests that have started it, or repeat that, and follow it.
	starters atomic.Int32

	exit     atomic.Pointer[guest.Exit]
	timedOut atomic.Bool
	killed   atomic.Bool

	// keptBytes is what its output counted for when it was retired.
	keptBytes int

	// inputTurn is a lock that can be given up on.
	inputLock    chan struct{}
	inputWritten int64
	// inputFed is the part of inputWritten that came with Input.Feed.
	inputFed     int64
	inputMidLine bool
}

func (p *process) describe() guest.Process {
	info := p.info
	info.Exit = p.exit.Load()
	return info
}

// awaitStart returns why the process could not be started, or nil.
func (p *process) awaitStart() error {
	<-p.started
	return p.startErr
}

// supervise returns when the command's own process has ended and its output is
// in the log. What it left in the background lives on.
func (p *process) supervise(timeout time.Duration, groups *cgroups, ends unseenEnds, hasImageFailed func() bool) {
	drained := make(chan struct{}, len(p.outputs))
	for stream, file := range p.outputs {
		go p.pump(stream, file, sync.OnceFunc(func() { drained <- struct{}{} }))
	}
	if timeout > 0 {
		timer := time.AfterFunc(timeout, p.timeOut)
		defer timer.Stop()
	}
	<-p.exited
	if p.killed.Load() {
		p.group.kill() // This waits for the rest of the tree.
	}
	exit := p.explain(timeout, groups.perCommand())
	exit.MetImageFailure = hasImageFailed()
	p.exit.Store(exit)
	open := p.awaitOutputsClosed(drained)
	for _, file := range p.outputs {
		_ = file.SetReadDeadline(time.Unix(1, 0)) // This tells the pump, unless it has finished.
	}
	for range open {
		<-drained
	}
	p.note.Store(nil)
	ends.note(p)
	p.output.close()
	yieldToReply()
	_ = p.stdin.Close() // For a terminal, this hangs up.
}

func (p *process) timeOut() {
	if p.isRunning() {
		p.timedOut.Store(true)
		p.kill()
	}
}

// awaitLastWords gives children that hold the outputs a moment to finish, as the
// tee of `exec > >(tee log)` needs. It returns how many outputs are still open.
func (p *process) awaitOutputsClosed(closed <-chan struct{}) (open int) {
	const (
		interval    = 10 * time.Millisecond
		enoughQuiet = 3
		maxChecks   = 50
	)
	open = len(p.outputs)
	var quiet, checks int
	for open > 0 && quiet < enoughQuiet && checks < maxChecks {
		if len(closed) > 0 {
			// The usual case needs no timer.
			<-closed
			open--
			continue
		}
		select {
		case <-closed:
			open--
		case <-time.After(interval):
			checks++
			quiet++
			if p.group.busy() {
				quiet = 0
			}
		}
	}
	return open
}

// letAnswerLeave gives the reader, and then the channel's writer, their turns before the tidying up.
func yieldToReply() {
	for range 4 {
		runtime.Gosched()
	}
}

func (p *process) kill() {
	p.killed.Store(true)
	_ = unix.Kill(-p.pid, unix.SIGKILL) // In case root has moved it out of its cgroup.
	p.group.kill()
}

// killAndWait waits up to a second for the exit, since the caller's next request must find the command ended.
func (p *process) killAndWait() {
	if !p.isRunning() {
		p.group.kill() // This ends what the command left in the background.
		return
	}
	p.kill()
	for tries := 0; p.isRunning() && tries < 1000; tries++ {
		time.Sleep(time.Millisecond)
	}
}

// explain says how an exited process has ended.
func (p *process) explain(timeout time.Duration, processLimit int) *guest.Exit {
	exit := &guest.Exit{Outcome: guest.Exited, Code: p.status.ExitStatus(), EndedAt: time.Now().UTC()}
	if p.status.Signaled() {
		exit.Outcome = guest.Signaled
		exit.Code = 128 + int(p.status.Signal())
		exit.Signal = unix.SignalName(p.status.Signal())
	}
	oomKilled := p.group.count("memory.events", "oom_kill") > 0
	if oomKilled {
		exit.Detail = "the sandbox ran out of memory, and a process of this command was killed"
	} else if exit.Code != 0 && p.group.count("pids.events", "max") > 0 {
		exit.Detail = fmt.Sprintf("the command reached its limit of %d processes and threads", processLimit)
	}
	switch {
	case p.timedOut.Load() && p.status.Signaled():
		exit.Outcome = guest.TimedOut
		if exit.Detail == "" {
			exit.Detail = fmt.Sprintf("the command was still running after %v", timeout)
		}
	case oomKilled && !p.killed.Load() && exit.Code == 128+int(unix.SIGKILL):
		exit.Outcome = guest.OutOfMemory
	}
	return exit
}

var pumpBuffers = sync.Pool{New: func() any { return new([wire.Chunk - 8]byte) }}

// readOnce gives take what a pipe has, and reports whether there may be more.
// A buffer is held only during a read, so a quiet process costs none.
func readOnce(fd uintptr, take func([]byte)) (n int, open bool) {
	buffer := pumpBuffers.Get().(*[wire.Chunk - 8]byte)
	defer pumpBuffers.Put(buffer)
	n, err := unix.Read(int(fd), buffer[:])
	if n > 0 {
		take(buffer[:n])
	}
	return n, n > 0 || err == unix.EAGAIN || err == unix.EINTR
}

// pump copies one output into the log, and calls drained once all that the
// command wrote before its end is there. It then reads on, for children in
// the background.
func (p *process) pump(stream int, file *os.File, drained func()) {
	defer file.Close()
	defer drained()
	raw, err := file.SyscallConn()
	if err != nil {
		return
	}
	open := true
	read := func(fd uintptr) (n int) {
		n, open = readOnce(fd, func(data []byte) { p.output.append(stream, data) })
		return n
	}
	// readPending stops after one pipe's worth, since a child may write for ever.
	readPending := func(fd uintptr) {
		const largestPipe = 1 << 20
		for total := 0; total <= largestPipe; {
			n := read(fd)
			if n <= 0 {
				return
			}
			total += n
		}
	}
	for open {
		err := raw.Read(func(fd uintptr) bool { return read(fd) > 0 || !open })
		if errors.Is(err, os.ErrDeadlineExceeded) {
			// The command has ended.
			_ = raw.Control(readPending)
			err = file.SetReadDeadline(time.Time{})
			drained()
		}
		if err != nil {
			return
		}
	}
}
