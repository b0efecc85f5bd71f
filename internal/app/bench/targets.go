package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"ramet/internal/app/bench/provider"
)

// Contender is a provider to measure with the methods that are usual in this field.
type Contender struct {
	Name string
	Open provider.Opener
}

// Verdict is on one step of a ramp.
type Verdict struct {
	Series string `json:"series"`
	Passed bool   `json:"passed"`
	Why    string `json:"why"`
}

// trial is one contender's part of a run.
type trial struct {
	*run
	Contender
	provider.Provider
}

var methods = []struct {
	name    string
	measure func(*trial)
}{
	{"sequential", (*trial).sequential}, {"staggered", (*trial).staggered}, {"at-once", (*trial).atOnce}, {"ramp", (*trial).ramp},
	{"outbound", (*trial).outbound}, {"fork-resume", (*trial).forkAndResume}, {"work", (*trial).work},
}

var sizes = []provider.Size{{}, {CPUs: 1, MemoryMiB: 1024}, {CPUs: 1, MemoryMiB: 2048}}

// requestLimit ends a sample that hangs, which then counts as an error.
const requestLimit = 10 * time.Minute

func (r *run) contend(c Contender, picked []string) {
	opened, err := c.Open(r.ctx)
	if err != nil {
		r.notMeasured(c.Name, err)
		return
	}
	defer opened.Close()
	t := &trial{r, c, opened}
	r.report.Versions[c.Name] = opened.Version()
	if err := t.within(provider.Size{}, func(string) {}); err != nil { // A wrong key is no measurement.
		r.notMeasured(c.Name, err)
		return
	}
	for _, m := range methods {
		if len(picked) == 0 || slices.Contains(picked, m.name) {
			r.options.Progress(c.Name + ": " + m.name)
			r.pause(r.options.Settle)
			m.measure(t)
		}
	}
}

func (t *trial) series(format string, args ...any) *Series {
	s := t.run.series(milliseconds, format, args...)
	s.Provider = t.Name
	return s
}

func (t *trial) lacks(what string, why error) { t.notMeasured(t.Name+": "+what, why) }

func (t *trial) bounded(do func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(t.ctx, requestLimit)
	defer cancel()
	return do(ctx)
}

func (t *trial) make(size provider.Size) (id string, err error) {
	err = t.bounded(func(ctx context.Context) (err error) {
		id, err = t.Create(ctx, size)
		return err
	})
	return id, err
}

func (t *trial) exec(id, line string) (stdout string, err error) {
	err = t.bounded(func(ctx context.Context) (err error) {
		stdout, err = t.Exec(ctx, id, line)
		return err
	})
	return strings.TrimSpace(stdout), err
}

func (t *trial) greet(id string) error {
	said, err := t.exec(id, readyLine)
	if err == nil && said != "ready" {
		err = fmt.Errorf("it printed %.100q", said)
	}
	return err
}

// drop works after an interrupt too.
func (t *trial) drop(id string) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.ctx), time.Minute)
	defer cancel()
	return t.Delete(ctx, id)
}

// within calls use only with a sandbox that has answered.
func (t *trial) within(size provider.Size, use func(id string)) error {
	id, err := t.make(size)
	if err != nil {
		return err
	} else if err = t.greet(id); err == nil {
		use(id)
	}
	return errors.Join(err, t.drop(id))
}

func sizeName(size provider.Size) string {
	if size == (provider.Size{}) {
		return "default size"
	}
	return fmt.Sprintf("%d CPU, %d MiB", size.CPUs, size.MemoryMiB)
}

// sequential has the first create of a size apart as its cold start. That has a new connection, and may find no pool.
func (t *trial) sequential() {
	for _, size := range sizes {
		opened, err := t.Open(t.ctx)
		if err != nil {
			t.lacks(sizeName(size), err)
			continue
		}
		(&trial{t.run, t.Contender, opened}).inARow(size)
		opened.Close()
	}
}

func (t *trial) inARow(size provider.Size) {
	began := time.Now()
	id, err := t.make(size)
	if errors.Is(err, errors.ErrUnsupported) {
		t.lacks(sizeName(size), err)
		return
	}
	part := func(name string) *Series { return t.series("sequential, %s: %s", sizeName(size), name) }
	if part("cold start").add(since(began), err); err == nil {
		_ = t.drop(id) // Its time to live ends it otherwise.
	}
	whole, first, spawn, exec, teardown := part("whole cycle"), part("to first command"), part("spawn"), part("first exec"), part("teardown")
	for i := 0; i < t.scaled(30) && t.ctx.Err() == nil; i++ {
		_ = whole.time(func() error { // The series keep the errors.
			err := first.time(func() (err error) {
				if err := spawn.time(func() error { id, err = t.make(size); return err }); err != nil {
					return err
				}
				return exec.time(func() error { return t.greet(id) })
			})
			if id == "" {
				return err
			}
			return errors.Join(err, teardown.time(func() error { return t.drop(id) }))
		})
	}
}

// arrivals times each from when it was due, so that a slow client cannot hide a wait. With keep, all are alive together at the end.
func (t *trial) arrivals(series *Series, count int, gap time.Duration, keep bool) {
	var answered, dropped sync.WaitGroup
	answered.Add(count)
	began := time.Now()
	for i := range count {
		due := began.Add(time.Duration(i) * gap)
		t.pause(time.Until(due))
		dropped.Go(func() {
			id, err := t.make(provider.Size{})
			if err == nil {
				defer t.drop(id) //nolint:errcheck // Its time to live ends it otherwise.
				err = t.greet(id)
			}
			series.add(since(due), err)
			if answered.Done(); keep {
				answered.Wait()
			}
		})
	}
	dropped.Wait()
}

func (t *trial) staggered() {
	t.arrivals(t.series("%d staggered by 200 ms: to first command", t.scaled(100)), t.scaled(100), 200*time.Millisecond, true)
}

func (t *trial) atOnce() {
	t.arrivals(t.series("%d at once: to first command", t.scaled(100)), t.scaled(100), 0, true)
}

// ramp ends with the first rate that fails.
func (t *trial) ramp() {
	const mostErrors = 0.01
	for _, rate := range []int{1, 2, 5, 10, 20, 50} {
		series := t.series("ramp, %d a second: to first command", rate)
		t.arrivals(series, t.scaled(10*rate), time.Second/time.Duration(rate), false)
		p95, failed := summarize(series.Samples).P95, float64(len(series.Errors))/float64(len(series.Samples))
		passed := p95 <= float64(t.options.Threshold.Milliseconds()) && failed <= mostErrors
		t.report.Verdicts = append(t.report.Verdicts, Verdict{series.title(), passed,
			fmt.Sprintf("p95 %.0f ms, of at most %v; %.0f%% failed, of at most 1%%", p95, t.options.Threshold, 100*failed)})
		if !passed || t.ctx.Err() != nil {
			return
		}
	}
}

func shellQuoted(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

// outbound takes curl's own time, which leaves out its start and the way to the provider.
func (t *trial) outbound() {
	const name = "HTTP from inside, on a new connection"
	err := errors.New("--outbound names no URL")
	if t.options.Outbound != "" {
		err = t.within(provider.Size{}, func(id string) {
			series := t.series(name)
			for range t.scaled(30) {
				said, err := t.exec(id, "curl -fsS -o /dev/null -w '%{time_total}' --url "+shellQuoted(t.options.Outbound))
				seconds, parseErr := strconv.ParseFloat(said, 64)
				if err = errors.Join(err, parseErr); err != nil && len(series.Samples) == 0 {
					t.lacks(name, err)
					return
				}
				series.add(1000*seconds, err)
			}
		})
	}
	if err != nil {
		t.lacks(name, err)
	}
}

func (t *trial) forkAndResume() {
	err := t.within(provider.Size{}, func(id string) {
		t.repeat("fork 5, to first command of all", func() (float64, error) {
			began := time.Now()
			var children []string
			errs := []error{t.bounded(func(ctx context.Context) (err error) {
				if children, err = t.Fork(ctx, id, 5); err == nil && len(children) != 5 {
					err = fmt.Errorf("it made %d", len(children))
				}
				return err
			})}
			errs = append(errs, make([]error, len(children))...)
			var all sync.WaitGroup
			for i, child := range children {
				all.Go(func() { errs[i+1] = t.greet(child) })
				defer t.drop(child) //nolint:errcheck // Its time to live ends it otherwise.
			}
			all.Wait()
			return since(began), errors.Join(errs...)
		})
		t.repeat("resume, to first command", func() (float64, error) {
			if err := t.bounded(func(ctx context.Context) error { return t.Pause(ctx, id) }); err != nil {
				return 0, fmt.Errorf("%w: the pause failed: %w", errors.ErrUnsupported, err)
			}
			began := time.Now()
			err := errors.Join(t.bounded(func(ctx context.Context) error { return t.Resume(ctx, id) }), t.greet(id))
			return since(began), err
		})
	})
	if err != nil {
		t.lacks("fork and resume", err)
	}
}

func (t *trial) repeat(name string, sample func() (float64, error)) {
	series := t.series("%s", name)
	for range t.scaled(10) {
		t.pause(t.options.Settle / 6)
		took, err := sample()
		if errors.Is(err, errors.ErrUnsupported) {
			t.lacks(name, err)
			return
		}
		series.add(took, err)
	}
}
