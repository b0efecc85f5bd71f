package bench

import (
	"fmt"
	"time"

	ramet "ramet/sdk/go"
)

// measureHistory measures what a step adds to a command that dirties 1 MiB.
func measureHistory(r *run) {
	dirtyingCommands(r, "without", nil)
	dirtyingCommands(r, "with", &ramet.History{})
}

func dirtyingCommands(r *run, name string, history *ramet.History) {
	const thinkingTime = 100 * time.Millisecond
	backToBack := r.series(milliseconds, "dirty 1 MiB %s history: back to back", name)
	spaced := r.series(milliseconds, "dirty 1 MiB %s history: %v apart", name, thinkingTime)
	r.with(backToBack, ramet.CreateOptions{History: history}, func(sandbox *ramet.Sandbox) {
		dirty := func() error { return r.expect(sandbox, "head -c 1M /dev/urandom >data; echo done", "done\n") }
		for range r.scaled(100) {
			backToBack.sample(dirty)
		}
		for range r.scaled(30) {
			r.sleep(thinkingTime)
			spaced.sample(dirty)
		}
	})
	r.sleep(r.options.Settle)
}

// measureRewinds goes to the last step of a short history and of a long one, and to an early step of the long one.
func measureRewinds(r *run) {
	const short = 10
	long := max(short, r.scaled(1000))
	filling := r.series(milliseconds, "rewind: each command of the history")
	options := ramet.CreateOptions{History: &ramet.History{MaxSteps: 2000, MaxMiB: 16 << 10}}
	r.with(filling, options, func(sandbox *ramet.Sandbox) {
		for count := 1; count <= long; count++ {
			filling.sample(func() error { return r.expect(sandbox, fmt.Sprintf("echo %d >count", count), "") })
			if count != short && count != long {
				continue
			}
			steps, err := sandbox.Steps(r.ctx)
			if err != nil {
				filling.add(0, err)
				return
			}
			toLast := r.series(milliseconds, "rewind to first output: at step %d", count)
			rewindRepeatedly(r, toLast, sandbox, steps[len(steps)-1].Number, count)
		}
		toEarly := r.series(milliseconds, "rewind to first output: from step %d to %d", long, short)
		rewindRepeatedly(r, toEarly, sandbox, short, short)
	})
}

// rewindRepeatedly times rewinds to a step at which the file count has some value.
func rewindRepeatedly(r *run, series *Series, sandbox *ramet.Sandbox, step, count int) {
	r.sleep(r.options.Settle / 3)
	for range r.scaled(10) {
		series.sample(func() error {
			if _, err := sandbox.Rewind(r.ctx, step); err != nil {
				return err
			}
			return r.expect(sandbox, "read -r n <count; echo $n", fmt.Sprintln(count))
		})
		r.sleep(r.options.Settle / 12)
	}
}
