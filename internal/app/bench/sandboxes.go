package bench

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	ramet "ramet/sdk/go"
)

// create creates a sandbox with the run's isolation.
func (r *run) create(client *ramet.Client, options ramet.CreateOptions) (*ramet.Sandbox, error) {
	options.Isolation = r.options.Isolation
	return client.Create(r.ctx, options)
}

// remove deletes a sandbox, even after an interrupt.
func (r *run) remove(sandbox *ramet.Sandbox) error {
	return sandbox.Delete(context.WithoutCancel(r.ctx))
}

// discard deletes sandboxes outside of any measurement. If that fails, their time to live ends them.
func (r *run) discard(sandboxes ...*ramet.Sandbox) {
	for _, sandbox := range sandboxes {
		_ = r.remove(sandbox)
	}
}

// removeAll is discard, followed by some time for the server to clean up.
func (r *run) removeAll(sandboxes []*ramet.Sandbox) {
	r.discard(sandboxes...)
	r.sleep(r.options.Settle / 12)
}

// with calls measure with a new sandbox. A failure to create the sandbox counts as a failed sample of the series.
func (r *run) with(series *Series, options ramet.CreateOptions, measure func(*ramet.Sandbox)) {
	options.TTL = 30 * time.Minute
	sandbox, err := r.create(r.client, options)
	if err != nil {
		series.add(0, err)
		return
	}
	defer r.discard(sandbox)
	measure(sandbox)
}

// sampleFirstUse times a create together with the sandbox's first use. It returns the sandbox, or none if the create has failed.
func (r *run) sampleFirstUse(series *Series, options ramet.CreateOptions, use func(*ramet.Sandbox) error) (made []*ramet.Sandbox) {
	series.sample(func() error {
		sandbox, err := r.create(r.client, options)
		if err != nil {
			return err
		}
		made = append(made, sandbox)
		return use(sandbox)
	})
	return made
}

const readyLine = "echo ready"

// expect runs a shell line, and checks what it prints.
func (r *run) expect(sandbox *ramet.Sandbox, line, want string) error {
	result, err := sandbox.Run(r.ctx, line)
	if err != nil {
		return err
	}
	if result.ExitCode != 0 || result.Stdout != want {
		return fmt.Errorf("%q ended as %s (%d), and printed %q and %q", line, result.Outcome, result.ExitCode, result.Stdout, result.Stderr)
	}
	return nil
}

func (r *run) ready(sandbox *ramet.Sandbox) error { return r.expect(sandbox, readyLine, "ready\n") }

// output runs a command that must succeed.
func (r *run) output(sandbox *ramet.Sandbox, argv ...string) (string, error) {
	result, err := sandbox.Exec(r.ctx, ramet.Command{Argv: argv})
	if err != nil {
		return "", err
	}
	if result.Outcome != ramet.Exited || result.ExitCode != 0 {
		return "", fmt.Errorf("%s ended as %s (%d): %s", argv[0], result.Outcome, result.ExitCode, endOf(result.Stderr))
	}
	return result.Stdout, nil
}

// A probe is a command, and what it must print.
type probe struct{ line, want string }

// firstLine reads a file without starting a program.
func firstLine(path, want string) probe {
	return probe{"read -r line <" + path + "; echo $line", want + "\n"}
}

func (r *run) probe(sandbox *ramet.Sandbox, p probe) error { return r.expect(sandbox, p.line, p.want) }

func shellQuoted(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

// checkAll checks some sandboxes at the same time.
func checkAll[Sandbox any](children []Sandbox, check func(Sandbox) error) error {
	errs := make([]error, len(children))
	var all sync.WaitGroup
	for i, child := range children {
		all.Go(func() { errs[i] = check(child) })
	}
	all.Wait()
	return errors.Join(errs...)
}
