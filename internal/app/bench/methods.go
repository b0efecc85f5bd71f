package bench

import (
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"ramet/internal/app/bench/provider"
)

// methods are to a target what the scenarios are to a server.
var methods = []struct {
	name    string
	measure func(*trial)
}{
	{"sequential", (*trial).sequential},
	{"staggered", (*trial).staggered},
	{"at-once", (*trial).atOnce},
	{"ramp", (*trial).ramp},
	{"outbound", (*trial).outbound},
	{"fork-resume", (*trial).forkAndResume},
	{"work", (*trial).work},
}

var sizes = []provider.Size{{}, {CPUs: 1, MemoryMiB: 1024}, {CPUs: 1, MemoryMiB: 2048}}

func sizeName(size provider.Size) string {
	if size == (provider.Size{}) {
		return "default size"
	}
	return fmt.Sprintf("%d CPU, %d MiB", size.CPUs, size.MemoryMiB)
}

// sequential measures cycles in a row, for each size. The first create of a size counts apart as the cold start,
// since it has a new connection and may find no pool.
func (t *trial) sequential() {
	for _, size := range sizes {
		service, err := t.target.Open(t.ctx)
		if err != nil {
			t.notMeasured(sizeName(size), err)
			continue
		}
		fresh := &trial{run: t.run, target: t.target, service: service}
		fresh.inARow(size)
		service.Close()
	}
}

func (t *trial) inARow(size provider.Size) {
	began := time.Now()
	id, err := t.create(size)
	if errors.Is(err, errors.ErrUnsupported) {
		t.notMeasured(sizeName(size), err)
		return
	}
	part := func(name string) *Series { return t.series("sequential, %s: %s", sizeName(size), name) }
	part("cold start").add(since(began), err)
	if err == nil {
		t.discard(id)
	}

	whole := part("whole cycle")
	first := part("to first command")
	spawn := part("spawn")
	exec := part("first exec")
	teardown := part("teardown")
	cycle := func() error {
		var id string
		err := first.time(func() error {
			err := spawn.time(func() (err error) {
				id, err = t.create(size)
				return err
			})
			if err != nil {
				return err
			}
			return exec.time(func() error { return t.ready(id) })
		})
		if id == "" {
			return err
		}
		teardownErr := teardown.time(func() error { return t.remove(id) })
		return errors.Join(err, teardownErr)
	}
	for i := 0; i < t.scaled(30) && t.ctx.Err() == nil; i++ {
		whole.sample(cycle)
	}
}

// arrivals describes creates that are due at fixed times, whether or not the earlier ones have ended.
type arrivals struct {
	count int
	gap   time.Duration
	// keepAll leaves each sandbox alive until all have run their command.
	keepAll bool
}

// sampleArrivals times each create from when it was due, so that a slow client cannot hide a wait.
func (t *trial) sampleArrivals(series *Series, a arrivals) {
	var answered, ended sync.WaitGroup
	answered.Add(a.count)
	began := time.Now()
	for i := range a.count {
		due := began.Add(time.Duration(i) * a.gap)
		t.sleep(time.Until(due))
		ended.Go(func() {
			id, err := t.create(provider.Size{})
			if err == nil {
				defer t.discard(id)
				err = t.ready(id)
			}
			series.add(since(due), err)
			answered.Done()
			if a.keepAll {
				answered.Wait()
			}
		})
	}
	ended.Wait()
}

func (t *trial) staggered() {
	count := t.scaled(100)
	series := t.series("%d staggered by 200 ms: to first command", count)
	t.sampleArrivals(series, arrivals{count: count, gap: 200 * time.Millisecond, keepAll: true})
}

func (t *trial) atOnce() {
	count := t.scaled(100)
	series := t.series("%d at once: to first command", count)
	t.sampleArrivals(series, arrivals{count: count, keepAll: true})
}

// ramp raises the rate of creates, and ends with the first rate that fails.
func (t *trial) ramp() {
	for _, rate := range []int{1, 2, 5, 10, 20, 50} {
		series := t.series("ramp, %d a second: to first command", rate)
		t.sampleArrivals(series, arrivals{count: t.scaled(10 * rate), gap: time.Second / time.Duration(rate)})
		verdict := verdictOn(series, t.options.Threshold)
		t.report.Verdicts = append(t.report.Verdicts, verdict)
		if !verdict.Passed || t.ctx.Err() != nil {
			return
		}
	}
}

func verdictOn(series *Series, threshold time.Duration) Verdict {
	const maxFailed = 0.01
	p95 := summarize(series.Samples).P95
	failed := float64(len(series.Errors)) / float64(len(series.Samples))
	return Verdict{
		Series: series.title(),
		Passed: p95 <= float64(threshold.Milliseconds()) && failed <= maxFailed,
		Why:    fmt.Sprintf("p95 %.0f ms, of at most %v; %.0f%% failed, of at most 1%%", p95, threshold, 100*failed),
	}
}

// outbound measures an HTTP request from inside a sandbox.
func (t *trial) outbound() {
	const name = "HTTP from inside, on a new connection"
	if t.options.Outbound == "" {
		t.notMeasured(name, errors.New("--outbound names no URL"))
		return
	}
	err := t.withSandbox(provider.Size{}, func(id string) {
		series := t.series(name)
		for range t.scaled(30) {
			ms, err := t.timeCurl(id)
			// A first failure means that the sandbox has no curl, or no network.
			if err != nil && len(series.Samples) == 0 {
				t.notMeasured(name, err)
				return
			}
			series.add(ms, err)
		}
	})
	if err != nil {
		t.notMeasured(name, err)
	}
}

// timeCurl returns curl's own time, which leaves out curl's start and the way to the provider.
func (t *trial) timeCurl(id string) (ms float64, err error) {
	stdout, execErr := t.exec(id, "curl -fsS -o /dev/null -w '%{time_total}' --url "+shellQuoted(t.options.Outbound))
	// curl prints its time after a failure too.
	seconds, parseErr := strconv.ParseFloat(stdout, 64)
	return 1000 * seconds, errors.Join(execErr, parseErr)
}

func (t *trial) forkAndResume() {
	err := t.withSandbox(provider.Size{}, func(id string) {
		t.repeat("fork 5, to first command of all", func() (float64, error) { return t.timeFork(id) })
		t.repeat("resume, to first command", func() (float64, error) { return t.timeResume(id) })
	})
	if err != nil {
		t.notMeasured("fork and resume", err)
	}
}

func (t *trial) timeFork(id string) (ms float64, err error) {
	began := time.Now()
	children, forkErr := t.fork(id, 5)
	defer t.discard(children...)
	readyErr := checkAll(children, t.ready)
	return since(began), errors.Join(forkErr, readyErr)
}

func (t *trial) timeResume(id string) (ms float64, err error) {
	if err := t.pause(id); err != nil {
		return 0, fmt.Errorf("%w: the pause failed: %w", errors.ErrUnsupported, err)
	}
	began := time.Now()
	resumeErr := t.resume(id)
	readyErr := t.ready(id)
	return since(began), errors.Join(resumeErr, readyErr)
}

// repeat takes samples for a new series, and stops if the target does not support what is measured.
func (t *trial) repeat(name string, sample func() (ms float64, err error)) {
	series := t.series("%s", name)
	for range t.scaled(10) {
		t.sleep(t.options.Settle / 6)
		ms, err := sample()
		if errors.Is(err, errors.ErrUnsupported) {
			t.notMeasured(name, err)
			return
		}
		series.add(ms, err)
	}
}
