package bench

import (
	"errors"
	"fmt"
	"sync"
	"time"

	ramet "ramet/sdk/go"
)

// cycles times a create, a first command and a delete, together and apart.
type cycles struct {
	*run
	whole, create, exec, teardown *Series
	options                       ramet.CreateOptions
}

func (r *run) cycles(name string) cycles {
	part := func(label string) *Series { return r.series(milliseconds, "%s: %s", name, label) }
	return cycles{run: r, whole: part("whole cycle"), create: part("create"), exec: part("first exec"), teardown: part("teardown")}
}

func (c cycles) once() {
	c.whole.sample(func() error {
		var sandbox *ramet.Sandbox
		err := c.create.time(func() (err error) {
			sandbox, err = c.run.create(c.client, c.options)
			return err
		})
		if err != nil {
			return err
		}
		execErr := c.exec.time(func() error { return c.ready(sandbox) })
		teardownErr := c.teardown.time(func() error { return c.remove(sandbox) })
		return errors.Join(execErr, teardownErr)
	})
}

// closedCycle is the cycle as the SDKs' users write it, with the server's default isolation.
func (r *run) closedCycle() error {
	sandbox, err := r.client.Create(r.ctx, ramet.CreateOptions{})
	if err != nil {
		return err
	}
	execErr := r.ready(sandbox)
	closeErr := sandbox.Close(r.ctx)
	return errors.Join(execErr, closeErr)
}

func measureCycles(r *run) { r.judgeInR(r.inARow(30), 0.25) }

func measureSustained(r *run) { r.inARow(500) }

// inARow returns the series of the whole cycles.
func (r *run) inARow(count int) *Series {
	count = r.scaled(count)
	c := r.cycles(fmt.Sprintf("%d in a row", count))
	for i := 0; i < count && r.ctx.Err() == nil; i++ {
		c.once()
	}
	return c.whole
}

func measureBurst(r *run) {
	count := r.scaled(100)
	name := fmt.Sprintf("%d at once", count)
	last := r.series(milliseconds, "%s: until the last is done", name)
	c := r.cycles(name)
	last.sample(func() error {
		var all sync.WaitGroup
		for range count {
			all.Go(c.once)
		}
		all.Wait()
		return nil
	})
}

// measureExec measures commands with no pause between them, and as an agent sends them.
func measureExec(r *run) {
	const thinkingTime = 50 * time.Millisecond
	backToBack := r.series(milliseconds, "exec: back to back")
	spaced := r.series(milliseconds, "exec: %v apart", thinkingTime)
	sandbox, err := r.create(r.client, ramet.CreateOptions{})
	if err != nil {
		backToBack.add(0, err)
		return
	}
	defer r.discard(sandbox)
	for range r.scaled(200) {
		backToBack.sample(func() error { return r.ready(sandbox) })
	}
	r.judgeInR(backToBack, 0.15)
	for range r.scaled(50) {
		r.sleep(thinkingTime)
		spaced.sample(func() error { return r.ready(sandbox) })
	}
}
