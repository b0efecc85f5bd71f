package bench

import (
	"errors"
	"fmt"
	"strings"
	"time"

	ramet "ramet/sdk/go"
)

func (r *run) expectValue(sandbox *ramet.Sandbox, code, want string) error {
	execution, err := sandbox.RunCode(r.ctx, code)
	if err == nil && execution.Text() != want {
		err = fmt.Errorf("%q gave %+v", code, execution)
	}
	return err
}

// with runs measure on a new sandbox.
func (r *run) with(series *Series, options ramet.CreateOptions, measure func(*ramet.Sandbox)) {
	options.TTL = 30 * time.Minute
	sandbox, err := r.create(r.client, options)
	if err != nil {
		series.add(0, err)
		return
	}
	defer r.remove(sandbox) //nolint:errcheck // Its time to live ends it otherwise.
	measure(sandbox)
}

func (r *run) code() {
	const interpreter = "code-interpreter"
	for _, template := range []string{"base", interpreter} {
		series := r.series(milliseconds, "code: 1+1 in %s, warm", template)
		r.with(series, ramet.CreateOptions{Template: template}, func(sandbox *ramet.Sandbox) {
			if err := r.expectValue(sandbox, "0", "0"); err != nil {
				series.add(0, err)
			}
			for range r.scaled(200) {
				_ = series.time(func() error { return r.expectValue(sandbox, "1+1", "2") })
			}
		})
	}
	first := r.series(milliseconds, "code: create, and a first pandas result")
	r.pause(r.options.Settle)
	for range r.scaled(20) {
		var made []*ramet.Sandbox
		_ = first.time(func() error { // The series keeps the error.
			sandbox, err := r.create(r.client, ramet.CreateOptions{Template: interpreter})
			if err != nil {
				return err
			}
			made = append(made, sandbox)
			return r.expectValue(sandbox, "import pandas as pd\nint(pd.DataFrame({'a': [1, 2, 3]}).a.sum())", "6")
		})
		r.removeAll(made)
	}
}

func (r *run) history() {
	const thinkingTime = 100 * time.Millisecond
	for i, history := range []*ramet.History{nil, {}} {
		name := []string{"without", "with"}[i]
		backToBack := r.series(milliseconds, "dirty 1 MiB %s history: back to back", name)
		spaced := r.series(milliseconds, "dirty 1 MiB %s history: %v apart", name, thinkingTime)
		r.with(backToBack, ramet.CreateOptions{History: history}, func(sandbox *ramet.Sandbox) {
			dirty := func() error { return r.expect(sandbox, "head -c 1M /dev/urandom >data; echo done", "done\n") }
			for range r.scaled(100) {
				_ = backToBack.time(dirty)
			}
			for range r.scaled(30) {
				r.pause(thinkingTime)
				_ = spaced.time(dirty)
			}
		})
		r.pause(r.options.Settle)
	}
}

// rewinds goes to the last step of a short history and of a long one, and to an early step of the long one.
func (r *run) rewinds() {
	short, long := 10, max(10, r.scaled(1000))
	filling := r.series(milliseconds, "rewind: each command of the history")
	r.with(filling, ramet.CreateOptions{History: &ramet.History{MaxSteps: 2000, MaxMiB: 16 << 10}}, func(sandbox *ramet.Sandbox) {
		measure := func(series *Series, step, count int) {
			r.pause(r.options.Settle / 3)
			for range r.scaled(10) {
				_ = series.time(func() error {
					_, err := sandbox.Rewind(r.ctx, step)
					return errors.Join(err, r.expect(sandbox, "read -r n <count; echo $n", fmt.Sprintln(count)))
				})
				r.pause(r.options.Settle / 12)
			}
		}
		for count := 1; count <= long; count++ {
			_ = filling.time(func() error { return r.expect(sandbox, fmt.Sprintf("echo %d >count", count), "") })
			if count != short && count != long {
				continue
			}
			steps, err := sandbox.Steps(r.ctx)
			if err != nil {
				filling.add(0, err)
				return
			}
			measure(r.series(milliseconds, "rewind to first output: at step %d", count), steps[len(steps)-1].Number, count)
		}
		measure(r.series(milliseconds, "rewind to first output: from step %d to %d", long, short), short, short)
	})
}

func (r *run) diffs() {
	series := r.series(milliseconds, "diff: 10 files changed, of %d MiB written", r.scaled(500))
	r.with(series, ramet.CreateOptions{}, func(parent *ramet.Sandbox) {
		err := r.expect(parent, fmt.Sprintf(`for i in {1..%d}; do head -c 1M /dev/zero >data$i; done; for i in {1..10}; do seq 200 >text$i; done`, r.scaled(500)), "")
		children, forkErr := parent.Fork(r.ctx, ramet.ForkOptions{})
		if err := errors.Join(err, forkErr); err != nil {
			series.add(0, err)
			return
		}
		defer r.removeAll(children)
		r.pause(r.options.Settle)
		for round := range r.scaled(20) {
			changeErr := r.expect(children[0], fmt.Sprintf("for i in {1..10}; do echo round %d >>text$i; done", round), "")
			_ = series.time(func() error {
				diff, err := r.client.Diff(r.ctx, parent.Now(), children[0].Now(), ramet.DiffOptions{})
				if err == nil && (len(diff.Changes) != 10 || !strings.Contains(diff.Changes[0].Patch, fmt.Sprintln("+round", round))) {
					err = fmt.Errorf("the diff is wrong: %.300s", fmt.Sprint(diff))
				}
				return errors.Join(changeErr, err)
			})
		}
	})
}
