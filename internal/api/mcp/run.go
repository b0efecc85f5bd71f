package mcp

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"ramet/internal/guest"
	ramet "ramet/sdk/go"
)

const (
	defaultTimeoutSeconds = 120
	maxTimeoutSeconds     = 24 * 60 * 60
	// stopGrace is how long a cancelled call goes on, to stop what it has started.
	stopGrace  = 5 * time.Second
	maxFigures = 10
)

type timed struct {
	TimeoutSeconds int `json:"timeout_seconds,omitempty" jsonschema:"When to stop it. Default: 120."`
}

func (in timed) timeout() (time.Duration, error) {
	if in.TimeoutSeconds < 0 || in.TimeoutSeconds > maxTimeoutSeconds {
		return 0, fmt.Errorf("timeout_seconds: must be from 1 to %d", maxTimeoutSeconds)
	}
	return time.Duration(cmp.Or(in.TimeoutSeconds, defaultTimeoutSeconds)) * time.Second, nil
}

type commandInput struct {
	Command string `json:"command" jsonschema:"A line or a script for bash."`
	Cwd     string `json:"cwd,omitempty" jsonschema:"The working directory. Default: the home directory."`
	timed
	inSandbox
}

type codeInput struct {
	Code     string `json:"code" jsonschema:"The code to run."`
	Language string `json:"language,omitempty" jsonschema:"python (the default), javascript, typescript or bash."`
	timed
	inSandbox
}

func (t toolbox) addRunning() {
	addSandboxTool(t, "run_command", "Run a command", executes,
		"Run a bash command in a Linux sandbox, and return its output (stdout and stderr together) and exit code. "+
			"Files persist between calls, but each call is a new shell with no input, so cd and export do not. The built-in templates have sudo. "+
			"Start a server or a long job in the background, as in `python3 -m http.server 8000 >/tmp/server.log 2>&1 &`.", runCommand)
	addSandboxTool(t, "run_code", "Run code", executes,
		"Run code in a sandbox's interpreter, like a notebook's cell: variables and imports persist between calls. "+
			"Returns what it prints and the value of its last expression. Matplotlib figures and Pillow images come back as images. "+
			"Install missing packages with run_command.", t.runCode)
}

// cancellable runs a command or a cell under a new key, and stops it if ctx ends. To hang up would leave it running.
func cancellable[End any](ctx context.Context, sandbox *ramet.Sandbox, run func(key string) (End, error)) (End, error) {
	key := rand.Text()
	end, err := run(key)
	if err != nil && ctx.Err() != nil {
		grace, done := context.WithTimeout(context.WithoutCancel(ctx), stopGrace)
		defer done()
		_ = sandbox.Cancel(grace, key) // If this fails, its timeout still holds.
	}
	return end, err
}

func runCommand(ctx context.Context, sandbox *ramet.Sandbox, in commandInput, a *answer) error {
	timeout, err := in.timeout()
	if err != nil {
		return err
	}
	output := newTranscript(a)
	exit, err := cancellable(ctx, sandbox, func(key string) (ramet.Exit, error) {
		command := ramet.Command{Line: in.Command, Dir: in.Cwd, Timeout: timeout, IdempotencyKey: key}
		return sandbox.Stream(ctx, command, ramet.Streams{Stdout: output, Stderr: output})
	})
	output.show(ctx, sandbox, a)
	if ramet.Is(err, ramet.OutputDropped) && exit.Outcome != "" {
		a.note("Some output is missing: %v.", err)
	} else if err != nil {
		return err
	}
	a.failed = exit.Outcome != ramet.Exited || exit.ExitCode != 0
	a.note("%s", describeExit(exit, timeout))
	return nil
}

func describeExit(exit ramet.Exit, timeout time.Duration) string {
	how := string(exit.Outcome)
	switch exit.Outcome {
	case ramet.Exited:
		how = fmt.Sprint("exit code ", exit.ExitCode)
	case ramet.Signaled:
		how = "ended by " + exit.Signal
	case ramet.TimedOut:
		return fmt.Sprintf("killed after %v; raise timeout_seconds, or run it in the background", timeout)
	}
	return withDetail(how, exit.Detail)
}

func (t toolbox) runCode(ctx context.Context, sandbox *ramet.Sandbox, in codeInput, a *answer) error {
	timeout, err := in.timeout()
	if err != nil {
		return err
	}
	// Cells wait here, and not in the sandbox, so that a timeout does not count the wait, and a restart ends no other cell.
	language := cmp.Or(guest.FullName(in.Language), guest.Python)
	release, err := t.interpreters.Await(ctx, sandbox.ID+" "+language)
	if err != nil {
		return err
	}
	defer release()
	output := newTranscript(a)
	shown := &display{sandbox: sandbox, output: output, answer: a}
	run := func(key string) (ramet.Execution, error) {
		return sandbox.RunCell(ctx, ramet.Cell{
			Code:           in.Code,
			Language:       language,
			Timeout:        timeout,
			IdempotencyKey: key,
			Stdout:         output,
			Stderr:         output,
			StreamOnly:     true,
			OnResult:       func(result ramet.CellResult) { shown.add(ctx, result) },
		})
	}
	execution, err := cancellable(ctx, sandbox, run)
	if isDeadInterpreter(err) && sandbox.RestartContext(ctx, language) == nil {
		a.note("The interpreter had died, so this is a new one, without the earlier variables.")
		execution, err = cancellable(ctx, sandbox, run)
	}
	if e := execution.Error; e != nil {
		output.line(cmp.Or(e.Traceback, e.Name+": "+e.Value))
	}
	output.show(ctx, sandbox, a)
	if err != nil {
		return err
	}
	if execution.Truncated {
		a.note("A value was too large to return whole; have the code write it to a file.")
	}
	a.failed = execution.Outcome != ramet.CellOK
	if a.failed && execution.Outcome != ramet.CellFailed {
		a.note("%s: %s", execution.Outcome, execution.Detail)
	} else if output.size == 0 {
		a.note("no output")
	}
	return nil
}

// isDeadInterpreter tells that conflict from the others, for which a restart would only lose the variables.
func isDeadInterpreter(err error) bool {
	refusal, ok := errors.AsType[*ramet.Error](err)
	return ok && refusal.Code == ramet.Conflict && refusal.Field == "context"
}

// display takes a cell's results. Figures that do not fit in the answer become files.
type display struct {
	sandbox        *ramet.Sandbox
	output         *transcript
	answer         *answer
	figures, bytes int
}

func (d *display) add(ctx context.Context, result ramet.CellResult) {
	d.output.line(result.Text())
	figure, extension := figureOf(result)
	if extension == "" {
		return
	}
	d.figures++
	image, unfit := asImage(figure)
	if unfit == nil && len(d.answer.images) < maxFigures && d.bytes+len(figure) <= maxImageBytes {
		d.answer.images = append(d.answer.images, image)
		d.bytes += len(figure)
		return
	}
	path := fmt.Sprintf("%s-figure-%d.%s", d.output.stem, d.figures, extension)
	_, err := d.sandbox.Files().Write(ctx, path, figure)
	switch {
	case err != nil:
		d.output.line(fmt.Sprintf("[This figure does not fit in the answer, and could not be saved: %v]", err))
	case unfit != nil:
		d.output.line(fmt.Sprintf("[The figure in %s cannot be shown: %v]", path, unfit))
	default:
		d.output.line(fmt.Sprintf("[This figure does not fit in the answer. See it with read_file: %s]", path))
	}
}

// figureOf returns no extension for a result that has no figure.
func figureOf(result ramet.CellResult) (figure []byte, extension string) {
	if png := result.PNG(); png != nil {
		return png, "png"
	}
	if err := json.Unmarshal(result.Data["image/jpeg"], &figure); err != nil {
		return nil, ""
	}
	return figure, "jpg"
}
