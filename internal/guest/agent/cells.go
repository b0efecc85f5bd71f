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
	leastRun = 50 * time.Millisecond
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
		if _, err := a.processes.find(cell.ID, true); err != nil {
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
		go func() {
			if <-stream.Done(); !errors.Is(stream.Err(), wire.ErrNewEpoch) { // A fork, a pause or a restart interrupts nothing.
				p.cancel()
			}
		}()
	}
	if fresh {
		a.launchCell(p, cell)
	}
	if <-p.started; p.startErr != nil {
		return p.startErr
	}
	return a.sendOutput(p, reader, nil, stream)
}

func (a *agent) launchCell(p *process, cell *guest.Cell) {
	defer close(p.started)
	p.isCell, p.code = true, fmt.Sprintf("%.1000s", cell.Code)
	var in *interpreter
	if in, p.startErr = a.contextFor(cell); p.startErr != nil {
		a.processes.abandon(cell.ID)
		return
	}
	p.info = guest.Process{ID: cell.ID, Command: in.ID, StartedAt: time.Now().UTC()}
	go func() {
		defer a.makeWayFor(&guest.Command{User: in.User})()
		exit := a.runCell(in, p, cell)
		exit.EndedAt = time.Now().UTC()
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
	case len(cell.OwnEnv) > 0 && !slices.Contains([]string{guest.Python, guest.JavaScript, guest.TypeScript, guest.Bash}, in.Language):
		return nil, errdefs.Field("env", "a Jupyter kernel takes no variables for one cell")
	case in.describe().State == "dead":
		return nil, &errdefs.Error{
			Code: errdefs.Conflict, Field: "context", Message: fmt.Sprintf("the interpreter of context %s has died, and its variables with it; restart the context", in.ID),
		}
	}
	return in, nil
}

func (a *agent) runCell(in *interpreter, p *process, cell *guest.Cell) (exit *guest.Exit) {
	timeout := time.Duration(cell.TimeoutMS) * time.Millisecond
	var expired <-chan time.Time
	if timeout > 0 {
		expired = time.After(timeout)
	}
	select {
	case in.turn <- struct{}{}:
		defer func() { <-in.turn }()
	case <-p.cancelled:
		return cancelledEarly()
	case <-expired:
		return &guest.Exit{Outcome: guest.TimedOut, Detail: fmt.Sprintf("the cell did not run: the context was still busy after %v", timeout)}
	}
	k := in.kernel.Load()
	if k != nil && k.preloaded && readAtStart(cell.Env) {
		k.stop("")
		if err := a.startKernel(in, cell.Env); err != nil {
			return &guest.Exit{Outcome: guest.Signaled, Detail: err.Error()}
		}
		k = in.kernel.Load()
	}
	if k == nil || k.dead() {
		return &guest.Exit{Outcome: guest.Signaled, Detail: "the cell did not run: the interpreter had died"}
	}
	select {
	case <-p.cancelled: // While the interpreter started, or just as its turn came.
		return cancelledEarly()
	default:
	}
	k.cells++
	defer func() { exit.Count = k.cells }()
	k.cell.Store(p)
	defer k.cell.Store(nil)
	began := time.Now()
	cell.Env = a.trust.under(cell.Env)
	k.send(cell)

	var timedOut bool
	cancelled := p.cancelled
	var again, giveUp <-chan time.Time
	for {
		select {
		case failed := <-k.finished:
			if timedOut && failed {
				return &guest.Exit{Outcome: guest.TimedOut, Code: 1, Detail: fmt.Sprintf("the cell was interrupted after %v; the context keeps its state", timeout)}
			} else if failed {
				return &guest.Exit{Outcome: guest.Exited, Code: 1}
			}
			return &guest.Exit{Outcome: guest.Exited}
		case <-k.gone:
			exit := *k.exit
			if timedOut {
				exit.Outcome = guest.TimedOut
			}
			return &exit
		case <-expired:
			timedOut, again, giveUp = true, time.After(leastRun-time.Since(began)), time.After(interruptGrace)
		case <-cancelled:
			cancelled, again = nil, time.After(leastRun-time.Since(began))
		case <-in.interrupt:
			again = time.After(leastRun - time.Since(began))
		case <-again:
			if k.interrupt(); timedOut || cancelled == nil {
				again = time.After(interruptEvery)
			}
		case <-giveUp:
			go k.stop(fmt.Sprintf("the cell ignored interrupts for %v after its timeout, so the interpreter was killed", interruptGrace))
		}
	}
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
	k := in.kernel.Load()
	k.request(map[string]any{"preload": code})
	tooLittle := errdefs.Field("memory_mib", "is too little for this template's libraries")
	for tick := time.Tick(time.Second); ; {
		select {
		case <-k.finished:
			k.preloaded = true
			return nil
		case <-tick:
			if cgroup(commandsCgroup).thrashing() {
				return tooLittle
			}
		case <-k.gone:
			if k.exit.Outcome == guest.OutOfMemory {
				return tooLittle
			}
			return fmt.Errorf("%s: %s", k.exit.Detail, k.lastWords)
		}
	}
}
