package agent

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"ramet/internal/guest"
	"ramet/internal/guest/wire"
	"ramet/internal/sys/errdefs"
)

const (
	// An interrupt is repeated, since a program may swallow one. After interruptGrace the interpreter is killed.
	interruptEvery = time.Second
	interruptGrace = 5 * time.Second
	// leastRun gives the interpreter time to read a cell, before which it ignores an interrupt.
	minRunTime = 50 * time.Millisecond
)

func (a *agent) runCode(cell *guest.Cell, stream *wire.Stream) error {
	if cell.CodeFollows {
		var code strings.Builder
		if _, err := io.Copy(&code, &guest.DataReader{Stream: stream}); err != nil {
			return err
		}
		cell.Code = code.String()
	}
	if cell.Resume {
		if _, err := a.processes.find(cell.ID, commandsAndCells); err != nil {
			return errdefs.New(errdefs.NotFound, "the sandbox has no cell with this Idempotency-Key: its state was replaced, or the result is no longer kept")
		}
	}
	p, fresh, err := a.processes.claim(cell.ID, cell.Fingerprint)
	if err != nil {
		return err
	}
	reader, _, _ := p.output.attach(fromOldest, closer(stream)) // Without an offset it cannot fail.
	defer reader.detach()
	p.starters.Add(1)
	defer p.starters.Add(-1)
	if fresh && cell.Tethered {
		go p.cancelWith(stream)
	}
	if fresh {
		a.launchCell(p, cell)
	}
	if err := p.awaitStart(); err != nil {
		return err
	}
	return a.sendOutput(p, reader, nil, stream)
}

// cancelWith cancels a cell when its caller leaves. A fork, a pause or a restart of the server does not count.
func (p *process) cancelWith(stream *wire.Stream) {
	<-stream.Done()
	if !errors.Is(stream.Err(), wire.ErrNewEpoch) {
		p.cancel()
	}
}

func (a *agent) launchCell(p *process, cell *guest.Cell) {
	defer close(p.started)
	hasImageFailed := a.imageFailures.watch()
	p.isCell = true
	p.code = fmt.Sprintf("%.1000s", cell.Code)
	in, err := a.contextFor(cell)
	if err != nil {
		p.startErr = err
		a.processes.abandon(cell.ID)
		return
	}
	p.info = guest.Process{ID: cell.ID, Command: in.ID, StartedAt: time.Now().UTC()}
	go func() {
		resumeShells := a.shells.suspendFor(&guest.Command{User: in.User})
		defer resumeShells()
		exit := a.runCell(in, p, cell)
		exit.EndedAt = time.Now().UTC()
		exit.MetImageFailure = hasImageFailed()
		p.exit.Store(exit)
		a.ends.note(p)
		p.output.close()
		a.processes.retire(p)
	}()
}

func (a *agent) contextFor(cell *guest.Cell) (in *interpreter, err error) {
	if cell.Context == "" {
		in, err = a.openContext(guest.Context{ID: cell.Language, Language: cell.Language}, cell.Env)
	} else {
		in, err = a.interpreters.get(cell.Context)
	}
	switch {
	case err != nil:
		return nil, err
	case cell.Language != "" && cell.Language != in.Language:
		return nil, errdefs.Field("language", "context %s runs %s", in.ID, in.Language)
	case len(cell.OwnEnv) > 0 && !slices.Contains(builtInLanguages, in.Language):
		return nil, errdefs.Field("env", "a Jupyter kernel takes no variables for one cell")
	case in.describe().State == "dead":
		return nil, &errdefs.Error{
			Code:    errdefs.Conflict,
			Field:   "context",
			Message: fmt.Sprintf("the interpreter of context %s has died, and its variables with it; restart the context", in.ID),
		}
	}
	return in, nil
}

// runCell waits for the interpreter's earlier cells. That time counts towards the cell's timeout.
func (a *agent) runCell(in *interpreter, p *process, cell *guest.Cell) *guest.Exit {
	timeout := time.Duration(cell.TimeoutMS) * time.Millisecond
	var expired <-chan time.Time
	if timeout > 0 {
		expired = time.After(timeout)
	}
	select {
	case in.lock <- struct{}{}:
		defer in.unlock()
	case <-p.cancelled:
		return cancelledEarly()
	case <-expired:
		return &guest.Exit{Outcome: guest.TimedOut, Detail: fmt.Sprintf("the cell did not run: the context was still busy after %v", timeout)}
	}
	d := in.driver.Load()
	if d != nil && d.preloaded && readAtStart(cell.Env) {
		d.stop("")
		if err := a.startDriver(in, cell.Env); err != nil {
			return &guest.Exit{Outcome: guest.Signaled, Detail: err.Error()}
		}
		d = in.driver.Load()
	}
	if d == nil || d.dead() {
		return &guest.Exit{Outcome: guest.Signaled, Detail: "the cell did not run: the interpreter had died"}
	}
	// The cell may have been cancelled while the interpreter started, or just as it took the lock.
	select {
	case <-p.cancelled:
		return cancelledEarly()
	default:
	}
	d.cells++
	d.cell.Store(p)
	defer d.cell.Store(nil)
	run := cellRun{began: time.Now(), timeout: timeout, expired: expired, cancelled: p.cancelled, interrupted: in.interrupt}
	cell.Env = a.trust.withBundleEnv(cell.Env)
	d.send(cell)
	exit := run.await(d)
	exit.Count = d.cells
	return exit
}

// cellRun is a cell that has been sent to its driver, with all that may interrupt it.
type cellRun struct {
	began                  time.Time
	timeout                time.Duration
	expired                <-chan time.Time
	cancelled, interrupted <-chan struct{}
}

// await repeats the interrupt after a timeout or a cancel. A user's interrupt is sent once.
func (r cellRun) await(d *driver) *guest.Exit {
	var timedOut, repeat bool
	var nextInterrupt, giveUp <-chan time.Time
	for {
		select {
		case failed := <-d.finished:
			if !failed {
				return &guest.Exit{Outcome: guest.Exited}
			}
			if timedOut {
				return &guest.Exit{Outcome: guest.TimedOut, Code: 1, Detail: fmt.Sprintf("the cell was interrupted after %v; the context keeps its state", r.timeout)}
			}
			return &guest.Exit{Outcome: guest.Exited, Code: 1}
		case <-d.gone:
			exit := *d.exit
			if timedOut {
				exit.Outcome = guest.TimedOut
			}
			return &exit
		case <-r.expired:
			timedOut = true
			repeat = true
			nextInterrupt = r.afterMinRunTime()
			giveUp = time.After(interruptGrace)
		case <-r.cancelled:
			r.cancelled = nil // It stays closed.
			repeat = true
			nextInterrupt = r.afterMinRunTime()
		case <-r.interrupted:
			nextInterrupt = r.afterMinRunTime()
		case <-nextInterrupt:
			d.interrupt()
			if repeat {
				nextInterrupt = time.After(interruptEvery)
			}
		case <-giveUp:
			go d.stop(fmt.Sprintf("the cell ignored interrupts for %v after its timeout, so the interpreter was killed", interruptGrace))
		}
	}
}

func (r cellRun) afterMinRunTime() <-chan time.Time {
	return time.After(minRunTime - time.Since(r.began))
}

func cancelledEarly() *guest.Exit {
	return &guest.Exit{Outcome: guest.Exited, Code: 1, Detail: "the cell did not run: it was cancelled"}
}

// readAtStart reports whether an interpreter that is running already would miss one of the variables.
func readAtStart(env map[string]string) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(env)), pythonVariable.MatchString)
}

var pythonVariable = regexp.MustCompile(`^(PYTHON|LD_|LANG|LC_|MPL|OMP_|OPENBLAS_|NPY_)|^(TZ|HOME|PATH)$`)

// preload runs code in the default Python, before the sandbox is anyone's.
func (a *agent) preload(code string) error {
	in, err := a.openContext(guest.Context{ID: guest.Python, Language: guest.Python}, nil)
	if err != nil {
		return err
	}
	d := in.driver.Load()
	d.request(map[string]any{"preload": code})
	tooLittle := errdefs.Field("memory_mib", "is too little for this template's libraries")
	tick := time.Tick(time.Second)
	for {
		select {
		case <-d.finished:
			d.preloaded = true
			return nil
		case <-tick:
			if cgroup(commandsCgroup).thrashing() {
				return tooLittle
			}
		case <-d.gone:
			if d.exit.Outcome == guest.OutOfMemory {
				return tooLittle
			}
			return fmt.Errorf("%s: %s", d.exit.Detail, d.stderrTail)
		}
	}
}
