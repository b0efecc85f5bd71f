package agent

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"ramet/internal/guest"
	"ramet/internal/sys/errdefs"
)

// A kernel is the process of an interpreter, with one of our drivers as its program.
//
// The driver reads one JSON request per line from descriptor 4. It writes one
// JSON event per line to descriptor 3, and there the byte 0 when it is ready or
// has finished a cell, or 1 if the cell failed. What it prints is ordinary output.
// An interrupt is a SIGINT, and for a driver that cannot always take one, a byte on descriptor 5.
type kernel struct {
	*spawned
	events, requests, interrupts *os.File
	// script is where bash finds its cell, since it reads a pipe a byte at a time.
	script *os.File
	// preloaded is set until its first cell, if it was started before the sandbox had variables.
	preloaded bool
	// cells counts those that it has been sent.
	cells int
	// seed is for the next cell; see restored. It is chosen here, so that forks that are to repeat share it.
	seed atomic.Uint64

	cell     atomic.Pointer[process]
	finished chan bool
	// gone is closed once exit is set.
	gone    chan struct{}
	exit    *guest.Exit
	stopped atomic.Pointer[string]

	// mu keeps output in order.
	mu        sync.Mutex
	heldBack  [2][]byte
	lastWords []byte
}

const kernelStartLimit = 2 * time.Minute

// startKernel returns once the interpreter takes cells. The caller has its turn.
func (a *agent) startKernel(in *interpreter, env map[string]string) error {
	l, err := a.describeLaunch(&guest.Command{User: in.User, Dir: in.Dir, Env: env})
	if err != nil {
		return err
	}
	if err := l.useDriver(in.Language); err != nil {
		return err
	}
	k := &kernel{finished: make(chan bool, 1), gone: make(chan struct{})}
	if err := k.start(a, l); err != nil {
		return err
	}
	go k.supervise(&a.groups)
	defer time.AfterFunc(kernelStartLimit, func() { k.stop("it took too long") }).Stop()
	select {
	case <-k.finished:
		in.kernel.Store(k)
		return nil
	case <-k.gone:
		return errdefs.Field("language", "%s could not be started: %s", in.Language, cmp.Or(string(bytes.TrimSpace(k.lastWords)), k.exit.Detail))
	}
}

func (k *kernel) start(a *agent, l *launch) (err error) {
	var theirs closers
	defer theirs.close()
	// pipe does nothing after an error.
	pipe := func(childEnd int) *os.File {
		var ours, fd int
		if err == nil {
			ours, fd, err = theirs.pipe(l.account, childEnd)
		}
		if err != nil {
			return nil
		}
		l.extraFD = append(l.extraFD, uintptr(fd))
		return pollable(ours)
	}
	if k.events = pipe(writeEnd); !l.stdin {
		k.requests, k.interrupts = pipe(readEnd), pipe(readEnd)
	} else if err == nil {
		var fd int
		if fd, err = unix.MemfdCreate("cell", unix.MFD_CLOEXEC); err == nil {
			k.script, l.extraFD = os.NewFile(uintptr(fd), "cell"), append(l.extraFD, uintptr(fd))
		}
	}
	if err == nil {
		k.spawned, err = a.spawn(l)
	}
	if err != nil {
		k.closePipes()
	}
	return err
}

func (k *kernel) closePipes() {
	for _, file := range []*os.File{k.events, k.requests, k.interrupts, k.script} {
		_ = file.Close() // Some are nil.
	}
}

func (k *kernel) interrupt() {
	_ = unix.Kill(-k.pid, unix.SIGINT) // It may have died.
	if raw, err := k.interrupts.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _, _ = unix.Write(int(fd), []byte{0}) }) // Most drivers let the pipe fill.
	}
}

func (k *kernel) dead() bool {
	select {
	case <-k.gone:
		return true
	default:
		return false
	}
}

func (k *kernel) stop(why string) {
	if !k.dead() {
		k.stopped.CompareAndSwap(nil, &why)
		_ = unix.Kill(k.pid, unix.SIGKILL) // It may have just died.
	}
	<-k.gone
}

// send leaves a failure to show as the interpreter's death.
func (k *kernel) send(cell *guest.Cell) {
	select {
	case <-k.finished: // No cell's. The interpreter's programs can write there too.
	default:
	}
	var seed []uint32
	if whole := k.seed.Swap(0); whole != 0 {
		seed = []uint32{uint32(whole >> 32), uint32(whole)}
	}
	if k.script != nil {
		line := "__c=1;"
		for name, value := range cell.OwnEnv {
			line += name + "=" + quote(value) + " "
		}
		line += ". /dev/fd/204 </dev/null\n"
		if seed != nil {
			line = fmt.Sprint("RANDOM=", seed[0], ";", line)
		}
		_ = k.script.Truncate(0)
		_, _ = k.script.WriteAt([]byte(cell.Code), 0)
		_, _ = k.stdin.WriteString(line)
		return
	}
	request := map[string]any{"code": cell.Code, "seed": seed, "own_env": cell.OwnEnv, "e2b": cell.E2B}
	if k.preloaded {
		request["env"], k.preloaded = cell.Env, false
	}
	k.request(request)
}

func (k *kernel) request(value any) {
	line, _ := json.Marshal(value) // Plain data always encodes.
	// A large one may have to wait for a driver that never reads, and a timeout must still work.
	go func() { _, _ = k.requests.Write(append(line, '\n')) }()
}

// supervise passes the output on until the interpreter has died.
func (k *kernel) supervise(groups *cgroups) {
	var pumps sync.WaitGroup
	for stream, file := range k.outputs {
		pumps.Go(func() { k.pump(file, func(data []byte) { k.print(stream, data) }) })
	}
	pumps.Go(func() { k.pump(k.events, k.takeEvents) })
	<-k.exited
	exit := (&process{spawned: k.spawned}).explain(0, groups.perCommand())
	k.group.kill()
	for _, file := range append([]*os.File{k.events}, k.outputs...) {
		_ = file.SetReadDeadline(time.Now().Add(time.Second)) // Something may have left the cgroup with it.
	}
	pumps.Wait()
	k.closeFiles()
	k.closePipes()
	groups.remove(k.group, nil)
	if exit.Outcome != guest.OutOfMemory {
		exit.Outcome, exit.Detail = guest.Signaled, "the interpreter ended with "+cmp.Or(exit.Signal, fmt.Sprint("exit code ", exit.Code))
	}
	if why := k.stopped.Load(); why != nil {
		exit.Outcome, exit.Detail = guest.Signaled, *why
	}
	k.exit = exit
	close(k.gone)
}
