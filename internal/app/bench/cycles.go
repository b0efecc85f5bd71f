package bench

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	ramet "ramet/sdk/go"
)

const readyLine = "echo ready"

// expect runs a line, and checks that it really ran.
func (r *run) expect(sandbox *ramet.Sandbox, line, want string) error {
	result, err := sandbox.Run(r.ctx, line)
	if err == nil && (result.ExitCode != 0 || result.Stdout != want) {
		err = fmt.Errorf("%q ended as %s (%d), and printed %q and %q", line, result.Outcome, result.ExitCode, result.Stdout, result.Stderr)
	}
	return err
}

func (r *run) ready(sandbox *ramet.Sandbox) error { return r.expect(sandbox, readyLine, "ready\n") }

// remove works after an interrupt too.
func (r *run) remove(sandbox *ramet.Sandbox) error {
	return sandbox.Delete(context.WithoutCancel(r.ctx))
}

// cycles times a create, a first command and a delete, together and apart.
type cycles struct {
	*run
	whole, create, exec, teardown *Series
	template                      string
}

func (r *run) cycles(name string) cycles {
	part := func(label string) *Series { return r.series(milliseconds, "%s: %s", name, label) }
	return cycles{r, part("whole cycle"), part("create"), part("first exec"), part("teardown"), ""}
}

func (c cycles) once() {
	_ = c.whole.time(func() error { // The series keeps the error.
		var sandbox *ramet.Sandbox
		err := c.create.time(func() (err error) {
			sandbox, err = c.run.create(c.client, ramet.CreateOptions{Template: c.template})
			return err
		})
		if err != nil {
			return err
		}
		return errors.Join(c.exec.time(func() error { return c.ready(sandbox) }), c.teardown.time(func() error { return c.remove(sandbox) }))
	})
}

func (r *run) inARow(count int) {
	count = r.scaled(count)
	c := r.cycles(fmt.Sprintf("%d in a row", count))
	for i := 0; i < count && r.ctx.Err() == nil; i++ {
		c.once()
	}
}

func (r *run) burst() {
	count := r.scaled(100)
	name := fmt.Sprintf("%d at once", count)
	last := r.series(milliseconds, "%s: until the last is done", name)
	c := r.cycles(name)
	_ = last.time(func() error {
		var all sync.WaitGroup
		for range count {
			all.Go(c.once)
		}
		all.Wait()
		return nil
	})
}

// exec measures commands with no pause between them, and as an agent sends them.
func (r *run) exec() {
	const thinkingTime = 50 * time.Millisecond
	backToBack := r.series(milliseconds, "exec: back to back")
	spaced := r.series(milliseconds, "exec: %v apart", thinkingTime)
	sandbox, err := r.create(r.client, ramet.CreateOptions{})
	if err != nil {
		backToBack.add(0, err)
		return
	}
	defer r.remove(sandbox) //nolint:errcheck // Its time to live ends it otherwise.
	for range r.scaled(200) {
		_ = backToBack.time(func() error { return r.ready(sandbox) })
	}
	for range r.scaled(50) {
		r.pause(thinkingTime)
		_ = spaced.time(func() error { return r.ready(sandbox) })
	}
}
