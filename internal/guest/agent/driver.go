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

// driver is the process of an interpreter, with one of the scripts in drivers/ as its program.
//
// The script reads one JSON request per line from descriptor 4. It writes one
// JSON event per line to descriptor 3, and there the byte 0 when it is ready or
// has finished a cell, or 1 if the cell failed. What it prints is ordinary output.
// An interrupt is a SIGINT, and for a script that cannot always take one, a byte on descriptor 5.
type driver struct {
	*spawned
	events, requests, interrupts *os.File
	// script is where bash finds its cell, since bash reads a pipe a byte at a time.
	script *os.File
	// preloaded is set until the first cell, if the driver was started before the sandbox had variables.
	preloaded bool
	// cells counts the cells that have been sent.
	cells int
	// seed is for the next cell; see interpreters.restored. It is chosen here, so that forks that are to repeat share it.
	seed atomic.Uint64

	// cell is the running one. finished tells of its end, and is true if it has failed.
	cell     atomic.Pointer[process]
	finished chan bool
	// gone is closed once exit is set.
	gone chan struct{}
	exit *guest.Exit
	// stopped says why the agent has killed the driver.
	stopped atomic.Pointer[string]

	// mu keeps output in order.
	mu sync.Mutex
	// heldBack has the unfinished character at the end of each output.
	heldBack [2][]byte
	// stderrTail is the last of what was printed outside of a cell, which may explain a death.
	stderrTail []byte
}

const driverStartTimeout = 2 * time.Minute

// startDriver returns once the interpreter takes cells. The caller holds the interpreter's lock.
func (a *agent) startDriver(in *interpreter, env map[string]string) error {
	l, err := a.describeLaunch(&guest.Command{User: in.User, Dir: in.Dir, Env: env})
	if err != nil {
		return err
	}
	if err := l.useDriver(in.Language); err != nil {
		return err
	}
	d := &driver{finished: make(chan bool, 1), gone: make(chan struct{})}
	if err := d.start(&a.spawner, l); err != nil {
		d.closePipes()
		return err
	}
	go d.supervise(&a.groups)
	timer := time.AfterFunc(driverStartTimeout, func() { d.stop("it took too long") })
	defer timer.Stop()
	select {
	case <-d.finished:
		in.driver.Store(d)
		return nil
	case <-d.gone:
		cause := cmp.Or(string(bytes.TrimSpace(d.stderrTail)), d.exit.Detail)
		return errdefs.Field("language", "%s could not be started: %s", in.Language, cause)
	}
}

func (d *driver) start(spawner *spawner, l *launch) (err error) {
	var theirs childFDs
	defer theirs.close()
	d.events, err = l.addPipe(&theirs, writeEnd)
	if err != nil {
		return err
	}
	if l.stdin {
		// Bash takes its requests on its standard input.
		err = d.addScript(l)
	} else {
		err = d.addRequestPipes(l, &theirs)
	}
	if err != nil {
		return err
	}
	d.spawned, err = spawner.spawn(l)
	return err
}

func (d *driver) addScript(l *launch) error {
	fd, err := unix.MemfdCreate("cell", unix.MFD_CLOEXEC)
	if err != nil {
		return err
	}
	d.script = os.NewFile(uintptr(fd), "cell")
	l.extraFD = append(l.extraFD, uintptr(fd))
	return nil
}

func (d *driver) addRequestPipes(l *launch, theirs *childFDs) (err error) {
	d.requests, err = l.addPipe(theirs, readEnd)
	if err != nil {
		return err
	}
	d.interrupts, err = l.addPipe(theirs, readEnd)
	return err
}

// addPipe gives the process one end of a pipe as its next descriptor, and returns the other end.
func (l *launch) addPipe(theirs *childFDs, childEnd int) (*os.File, error) {
	ours, fd, err := theirs.pipe(l.account, childEnd)
	if err != nil {
		return nil, err
	}
	l.extraFD = append(l.extraFD, uintptr(fd))
	return pollable(ours), nil
}

func (d *driver) closePipes() {
	for _, file := range []*os.File{d.events, d.requests, d.interrupts, d.script} {
		_ = file.Close() // Some are nil.
	}
}

func (d *driver) interrupt() {
	_ = unix.Kill(-d.pid, unix.SIGINT) // It may have died.
	// Most scripts let the pipe fill, so the write must not wait.
	withFD(d.interrupts, func(fd int) { _, _ = unix.Write(fd, []byte{0}) })
}

func (d *driver) dead() bool {
	select {
	case <-d.gone:
		return true
	default:
		return false
	}
}

func (d *driver) stop(why string) {
	if !d.dead() {
		d.stopped.CompareAndSwap(nil, &why)
		_ = unix.Kill(d.pid, unix.SIGKILL) // It may have just died.
	}
	<-d.gone
}

// send leaves a failure to show as the interpreter's death.
func (d *driver) send(cell *guest.Cell) {
	// The interpreter's programs can write to the events too, and so fake the end of a cell.
	select {
	case <-d.finished:
	default:
	}
	var seed []uint32
	if whole := d.seed.Swap(0); whole != 0 {
		seed = []uint32{uint32(whole >> 32), uint32(whole)}
	}
	if d.script != nil {
		d.sendToBash(cell, seed)
		return
	}
	request := map[string]any{"code": cell.Code, "seed": seed, "own_env": cell.OwnEnv, "e2b": cell.E2B}
	if d.preloaded {
		request["env"] = cell.Env
		d.preloaded = false
	}
	d.request(request)
}

// sendToBash types a line that sources the cell. ramet_bash.sh has moved the script to descriptor 204.
func (d *driver) sendToBash(cell *guest.Cell, seed []uint32) {
	line := "__c=1;"
	for name, value := range cell.OwnEnv {
		line += name + "=" + quote(value) + " "
	}
	line += ". /dev/fd/204 </dev/null\n"
	if seed != nil {
		line = fmt.Sprint("RANDOM=", seed[0], ";", line)
	}
	_ = d.script.Truncate(0)
	_, _ = d.script.WriteAt([]byte(cell.Code), 0)
	_, _ = d.stdin.WriteString(line)
}

func (d *driver) request(value any) {
	line, _ := json.Marshal(value) // Plain data always encodes.
	// A large one may have to wait for a driver that never reads, and a timeout must still work.
	go func() { _, _ = d.requests.Write(append(line, '\n')) }()
}

// supervise passes the output on until the interpreter has died.
func (d *driver) supervise(groups *cgroups) {
	var pumps sync.WaitGroup
	for stream, file := range d.outputs {
		pumps.Go(func() { d.pump(file, func(data []byte) { d.print(stream, data) }) })
	}
	pumps.Go(func() { d.pump(d.events, d.takeEvents) })
	<-d.exited
	asProcess := &process{spawned: d.spawned}
	exit := asProcess.explain(0, groups.perCommand())
	d.group.kill()
	for _, file := range append([]*os.File{d.events}, d.outputs...) {
		_ = file.SetReadDeadline(time.Now().Add(time.Second)) // A process may have left the cgroup with the pipe.
	}
	pumps.Wait()
	d.closeFiles()
	d.closePipes()
	groups.remove(d.group, nil)
	if why := d.stopped.Load(); why != nil {
		exit.Outcome = guest.Signaled
		exit.Detail = *why
	} else if exit.Outcome != guest.OutOfMemory {
		exit.Outcome = guest.Signaled
		exit.Detail = "the interpreter ended with " + cmp.Or(exit.Signal, fmt.Sprint("exit code ", exit.Code))
	}
	d.exit = exit
	close(d.gone)
}
