package bench

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"ramet/internal/app/bench/provider"
)

// trial is one target's part of a run.
type trial struct {
	*run
	target  Target
	service provider.Provider
}

// requestTimeout ends a sample that hangs, which then counts as an error.
const requestTimeout = 10 * time.Minute

func (r *run) compareTargets() {
	r.baselines()
	for _, target := range r.options.Targets {
		measureTarget(r, target)
	}
	if isPicked(r.options.Scenarios, "work") {
		r.options.Progress("no sandbox: work")
		r.nativeWork()
	}
}

func measureTarget(r *run, target Target) {
	service, err := target.Open(r.ctx)
	if err != nil {
		r.notMeasured(target.Name, err)
		return
	}
	defer service.Close()
	t := &trial{run: r, target: target, service: service}
	r.report.Versions[target.Name] = service.Version()
	// A target with a wrong key is left out here, and does not count as failed samples.
	if err := t.withSandbox(provider.Size{}, func(string) {}); err != nil {
		r.notMeasured(target.Name, err)
		return
	}
	for _, method := range methods {
		if isPicked(r.options.Scenarios, method.name) {
			r.begin(target.Name + ": " + method.name)
			method.measure(t)
		}
	}
}

func (t *trial) series(format string, args ...any) *Series {
	s := t.run.series(milliseconds, format, args...)
	s.Provider = t.target.Name
	return s
}

func (t *trial) notMeasured(what string, why error) { t.run.notMeasured(t.target.Name+": "+what, why) }

func (t *trial) create(size provider.Size) (id string, err error) {
	ctx, cancel := context.WithTimeout(t.ctx, requestTimeout)
	defer cancel()
	return t.service.Create(ctx, size)
}

func (t *trial) exec(id, line string) (stdout string, err error) {
	ctx, cancel := context.WithTimeout(t.ctx, requestTimeout)
	defer cancel()
	stdout, err = t.service.Exec(ctx, id, line)
	return strings.TrimSpace(stdout), err
}

// ready checks that a sandbox runs a command.
func (t *trial) ready(id string) error {
	stdout, err := t.exec(id, readyLine)
	if err != nil {
		return err
	}
	if stdout != "ready" {
		return fmt.Errorf("it printed %.100q", stdout)
	}
	return nil
}

func (t *trial) fork(id string, count int) ([]string, error) {
	ctx, cancel := context.WithTimeout(t.ctx, requestTimeout)
	defer cancel()
	children, err := t.service.Fork(ctx, id, count)
	if err == nil && len(children) != count {
		return children, fmt.Errorf("it made %d", len(children))
	}
	return children, err
}

func (t *trial) pause(id string) error {
	ctx, cancel := context.WithTimeout(t.ctx, requestTimeout)
	defer cancel()
	return t.service.Pause(ctx, id)
}

func (t *trial) resume(id string) error {
	ctx, cancel := context.WithTimeout(t.ctx, requestTimeout)
	defer cancel()
	return t.service.Resume(ctx, id)
}

// remove deletes a sandbox, even after an interrupt.
func (t *trial) remove(id string) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.ctx), time.Minute)
	defer cancel()
	return t.service.Delete(ctx, id)
}

// discard deletes sandboxes outside of any measurement. If that fails, their time to live ends them.
func (t *trial) discard(ids ...string) {
	for _, id := range ids {
		_ = t.remove(id)
	}
}

// withSandbox calls use with a new sandbox, once that has run a command.
func (t *trial) withSandbox(size provider.Size, use func(id string)) error {
	id, err := t.create(size)
	if err != nil {
		return err
	}
	err = t.ready(id)
	if err == nil {
		use(id)
	}
	return errors.Join(err, t.remove(id))
}

// Target is a sandbox service to measure with the methods that are usual in this field.
type Target struct {
	Name string
	Open provider.Opener
}
