package agent

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"ramet/internal/fault"
	"ramet/internal/guest"
	"ramet/internal/guest/wire"
)

// A kernel is the process of an interpreter, with one of our drivers as its program.
//
// The driver reads one JSON request per line from descriptor 4. It writes one
// JSON event per line to descriptor 3, and there the byte 0 when it is ready or
// has finished a cell, or 1 if the cell failed. What it prints is ordinary output.
type kernel struct {
	*spawned
	requests *os.File
	// script is where bash finds its cell, since it reads a pipe a byte at a time.
	script *os.File
	// preloaded is set until its first cell, if it was started before the sandbox had variables.
	preloaded bool
	// These are for the next cell; see restored.
	copied, reseed atomic.Bool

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
	events, err := k.start(a, l)
	if err != nil {
		return err
	}
	go k.supervise(events, &a.groups)
	defer time.AfterFunc(kernelStartLimit, func() { k.stop("it took too long") }).Stop()
	select {
	case <-k.finished:
		in.kernel.Store(k)
		return nil
	case <-k.gone:
		return fault.Field("language", "%s could not be started: %s", in.Language, cmp.Or(string(bytes.TrimSpace(k.lastWords)), k.exit.Detail))
	}
}

func (k *kernel) start(a *agent, l *launch) (events *os.File, err error) {
	var theirs closers
	defer theirs.close()
	ourEvents, theirEvents, err := theirs.pipe(l.account, writeEnd)
	if err != nil {
		return nil, err
	}
	events = pollable(ourEvents)
	var ours, requests int
	if l.stdin {
		if requests, err = unix.MemfdCreate("cell", unix.MFD_CLOEXEC); err == nil {
			k.script = os.NewFile(uintptr(requests), "cell")
		}
	} else if ours, requests, err = theirs.pipe(l.account, readEnd); err == nil {
		k.requests = pollable(ours)
	}
	if err == nil {
		l.extraFD = []uintptr{uintptr(theirEvents), uintptr(requests)}
		k.spawned, err = a.spawn(l)
	}
	if err != nil {
		_, _, _ = events.Close(), k.requests.Close(), k.script.Close() // Some are nil.
		return nil, err
	}
	return events, nil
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
	if k.script != nil {
		_ = k.script.Truncate(0)
		_, _ = k.script.WriteAt([]byte(cell.Code), 0)
		_, _ = k.stdin.WriteString("__c=1;. /dev/fd/204 </dev/null\n")
		return
	}
	request := map[string]any{"code": cell.Code, "reseed": k.reseed.Swap(false), "copied": k.copied.Swap(false)}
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
func (k *kernel) supervise(events *os.File, groups *cgroups) {
	var pumps sync.WaitGroup
	for stream, file := range k.outputs {
		pumps.Go(func() { k.pump(file, func(data []byte) { k.print(stream, data) }) })
	}
	pumps.Go(func() { k.pump(events, k.takeEvents) })
	<-k.exited
	exit := (&process{spawned: k.spawned}).explain(0, groups.perCommand())
	k.group.kill()
	for _, file := range append([]*os.File{events}, k.outputs...) {
		_ = file.SetReadDeadline(time.Now().Add(time.Second)) // Something may have left the cgroup with it.
	}
	pumps.Wait()
	k.closeFiles()
	_, _, _ = events.Close(), k.requests.Close(), k.script.Close() // One is nil.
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

// readOnce gives take what a pipe has. It reports whether there was anything, and whether there may be more.
func readOnce(fd uintptr, take func([]byte)) (got, open bool) {
	buffer := pumpBuffers.Get().(*[wire.Chunk - 8]byte)
	defer pumpBuffers.Put(buffer)
	n, err := unix.Read(int(fd), buffer[:])
	if n > 0 {
		take(buffer[:n])
	}
	return n > 0, n > 0 || err == unix.EAGAIN || err == unix.EINTR
}

func (k *kernel) pump(file *os.File, take func([]byte)) {
	raw, err := file.SyscallConn()
	for got, open := false, true; err == nil && open; {
		err = raw.Read(func(fd uintptr) bool {
			k.mu.Lock()
			defer k.mu.Unlock()
			got, open = readOnce(fd, take)
			return got || !open
		})
	}
}

func (k *kernel) takeEvents(data []byte) {
	end := bytes.IndexAny(data, "\x00\x01")
	// What was printed before comes first.
	for stream, file := range k.outputs {
		if raw, err := file.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) {
				const mostReads = 17 // of the largest pipe
				for i, got := 0, true; got && i < mostReads; i++ {
					got, _ = readOnce(fd, func(data []byte) { k.print(stream, data) })
				}
			})
		}
		if end >= 0 {
			k.print(stream, nil)
		}
	}
	events := data
	if end >= 0 {
		events = data[:end]
	}
	if p := k.cell.Load(); p != nil && len(events) > 0 {
		p.output.append(guest.Stdout, events)
	}
	if end >= 0 {
		k.cell.Store(nil)
		select {
		case k.finished <- data[end] == 1:
		default:
		}
	}
}

// print makes an event of output. With no data it gives up on an unfinished character.
func (k *kernel) print(stream int, data []byte) {
	text := append(k.heldBack[stream], data...)
	whole := len(text)
	if data != nil {
		whole = guest.WholeCharacters(text)
	}
	text, k.heldBack[stream] = text[:whole], slices.Clone(text[whole:])
	p := k.cell.Load()
	if p == nil && stream == guest.Stderr {
		const most = 1500
		k.lastWords = append(k.lastWords, text...)
		k.lastWords = k.lastWords[max(0, len(k.lastWords)-most):]
	}
	if p != nil && len(text) > 0 {
		line, _ := json.Marshal(map[string]string{"type": [...]string{"stdout", "stderr"}[stream], "text": string(text)}) // Strings always encode.
		for piece := range slices.Chunk(append(line, '\n'), wire.Chunk-8) {
			p.output.append(guest.Stderr, piece)
		}
	}
}
