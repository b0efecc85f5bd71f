package test

import (
	"context"
	"strings"
	"testing"
	"time"

	ramet "ramet/sdk/go"
)

// box is a sandbox under test. Each of its methods is one step.
type box struct {
	t       *testing.T
	server  *testServer
	sandbox *ramet.Sandbox
	// between, if set, is done before every step.
	between func(*box)
}

func (s *testServer) box(options ramet.CreateOptions) *box {
	s.t.Helper()
	if options.TTL == 0 {
		options.TTL = time.Hour
	}
	sandbox, err := s.Create(bounded(s.t), options)
	must(s.t, err)
	return &box{t: s.t, server: s, sandbox: sandbox}
}

// inSandbox runs a test of commands or files three times: as it is, with a pause
// before each step, and with each step in a new fork.
func inSandbox(t *testing.T, options ramet.CreateOptions, test func(*testing.T, *box)) {
	s := startServer(t)
	run := func(name string, between func(*box)) {
		t.Run(name, func(t *testing.T) {
			b := s.box(options)
			b.t, b.between = t, between
			defer func() { _ = b.sandbox.Delete(context.Background()) }() // The test may have.
			test(t, b)
		})
	}
	run("plain", nil)
	run("paused", (*box).pause)
	run("forked", func(b *box) {
		parent := b.sandbox
		b.sandbox = b.fork(1)[0].sandbox
		must(b.t, parent.Delete(bounded(b.t)))
	})
}

// inSandboxOnce is inSandbox for a test that takes long. Only the long tier repeats it with pauses and with forks.
func inSandboxOnce(t *testing.T, options ramet.CreateOptions, test func(*testing.T, *box)) {
	if soaking {
		inSandbox(t, options, test)
		return
	}
	test(t, startServer(t).box(options))
}

func (b *box) pause() {
	b.t.Helper()
	must(b.t, errorOf(b.sandbox.Pause(bounded(b.t), ramet.PauseOptions{})))
}

func (b *box) fork(count int) (children []*box) {
	b.t.Helper()
	sandboxes, err := b.sandbox.Fork(bounded(b.t), ramet.ForkOptions{Count: count})
	must(b.t, err)
	for _, child := range sandboxes {
		children = append(children, &box{t: b.t, server: b.server, sandbox: child})
	}
	return children
}

// step returns the sandbox for the next call.
func (b *box) step() *ramet.Sandbox {
	b.t.Helper()
	if b.between != nil {
		b.between(b)
	}
	return b.sandbox
}

func (b *box) files() ramet.Files { return b.step().Files() }

func (b *box) exec(command ramet.Command) ramet.Result {
	b.t.Helper()
	result, err := b.step().Exec(bounded(b.t), command)
	must(b.t, err)
	return result
}

// run returns the output of a line that must succeed, without its last newline.
func (b *box) run(line string) string {
	b.t.Helper()
	result := b.exec(ramet.Command{Line: line})
	if result.Outcome != ramet.Exited || result.ExitCode != 0 {
		b.t.Fatalf("%s: %+v", line, result)
	}
	return strings.TrimSuffix(result.Stdout, "\n")
}

// start returns the id of a background command.
func (b *box) start(command ramet.Command) string {
	b.t.Helper()
	process, err := b.step().Start(bounded(b.t), command)
	must(b.t, err)
	return process.ID
}

func (b *box) process(id string) *ramet.Process {
	b.t.Helper()
	process, err := b.step().Process(bounded(b.t), id)
	must(b.t, err)
	return process
}

// finish waits for a background command, and returns its output.
func (b *box) finish(id string) ramet.Result {
	b.t.Helper()
	var stdout, stderr strings.Builder
	exit, err := b.process(id).Output(bounded(b.t), ramet.OutputOptions{Stdout: &stdout, Stderr: &stderr, Follow: true})
	must(b.t, err)
	return ramet.Result{Exit: *exit, Stdout: stdout.String(), Stderr: stderr.String()}
}

// awaitOutput waits until a background command has printed a text.
func (b *box) awaitOutput(id, text string) {
	b.t.Helper()
	process := b.process(id)
	var output strings.Builder
	defer func() {
		if b.t.Failed() {
			b.t.Logf("the output was %.2000q", output.String())
		}
	}()
	eventually(b.t, "the command prints "+text, func() bool {
		output.Reset()
		_, err := process.Output(bounded(b.t), ramet.OutputOptions{Stdout: &output})
		must(b.t, err)
		return strings.Contains(output.String(), text)
	})
}

// await waits until a line succeeds.
func (b *box) await(line string) {
	b.t.Helper()
	sandbox := b.step()
	eventually(b.t, line, func() bool {
		result, err := sandbox.Run(bounded(b.t), line)
		return err == nil && result.ExitCode == 0
	})
}
