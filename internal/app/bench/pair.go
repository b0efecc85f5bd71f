package bench

import (
	"fmt"
	"time"

	ramet "ramet/sdk/go"
)

// A pair is two sandboxes that differ in one respect. They are sampled in turns, so that both meet the same noise.
type pair struct {
	*run
	name             string
	subject, control *side
}

// side is one sandbox of a pair.
type side struct {
	*ramet.Sandbox
	label string
}

// row is one measurement of both sides.
type row struct {
	name   string
	series map[*side]*Series
}

// longTTL covers the slowest scenario at its largest size.
const longTTL = 12 * time.Hour

// withPair runs measure on two new sandboxes. An error ends it, and counts as a failed sample.
func withPair(r *run, name, subject, control string, options ramet.CreateOptions, measure func(*pair) error) {
	options.TTL = longTTL
	var sides []*side
	for _, label := range []string{subject, control} {
		sandbox, err := r.create(r.client, options)
		if err != nil {
			r.fail(name, err)
			return
		}
		defer r.discard(sandbox)
		sides = append(sides, &side{Sandbox: sandbox, label: label})
	}
	err := measure(&pair{run: r, name: name, subject: sides[0], control: sides[1]})
	r.fail(name, err)
}

func (p *pair) row(unit, name string) row {
	series := make(map[*side]*Series)
	for _, s := range []*side{p.subject, p.control} {
		series[s] = p.series(unit, "%s: %s (%s)", p.name, name, s.label)
	}
	return row{name, series}
}

func (w row) of(s *side) *Series { return w.series[s] }

func (p *pair) both(do func(*side) error) error {
	if err := do(p.subject); err != nil {
		return err
	}
	return do(p.control)
}

// inTurns has each side take its samples for some rounds, which count from 1, and then compares the rows.
func (p *pair) inTurns(rounds int, rows []row, sample func(s *side, round int) error) error {
	first, second := p.subject, p.control
	for round := 1; round <= rounds; round++ {
		for _, s := range []*side{first, second} {
			if err := sample(s, round); err != nil {
				return fmt.Errorf("%s (%s): %w", rows[0].name, s.label, err)
			}
		}
		first, second = second, first
	}
	for _, w := range rows {
		p.contrast(fmt.Sprintf("%s: %s, %s against %s", p.name, w.name, p.subject.label, p.control.label), w.of(p.subject), w.of(p.control))
	}
	return nil
}

// steps measures the time and the disk space of commands with history.
func (p *pair) steps(name string, rounds int, command func(s *side, round int) edit) error {
	times := p.row(milliseconds, name)
	sizes := p.row(kibibytes, name+", on disk")
	return p.inTurns(rounds, []row{times, sizes}, func(s *side, round int) error {
		return sampleStep(p.run, times.of(s), sizes.of(s), s.Sandbox, command(s, round))
	})
}

func (p *pair) awaitStored() error {
	return p.both(func(s *side) error { return awaitStoredStep(p.run, s.Sandbox) })
}

// forks times a fork of five until each child has answered, and measures what the children then hold.
func (p *pair) forks(check func(*side) probe) error {
	times := p.row(milliseconds, "fork 5 to first output")
	memory := p.row(mebibytes, "a child's own memory")
	err := p.inTurns(p.scaled(20), []row{times, memory}, func(s *side, _ int) error {
		var children []*ramet.Sandbox
		defer func() { p.removeAll(children) }()
		err := times.of(s).time(func() (err error) {
			children, err = s.Fork(p.ctx, ramet.ForkOptions{Count: 5})
			if err != nil {
				return err
			}
			return checkAll(children, func(child *ramet.Sandbox) error { return p.probe(child, check(s)) })
		})
		if err != nil {
			return err
		}
		if s.History != nil { // The children's steps would otherwise be written during the other side's turn.
			if err := checkAll(children, func(sandbox *ramet.Sandbox) error { return awaitStoredStep(p.run, sandbox) }); err != nil {
				return err
			}
		}
		p.sleep(p.options.Settle / 6)
		addPrivateMemory(memory.of(s), children...)
		return nil
	})
	if err == nil && len(memory.of(p.subject).Samples) == 0 {
		p.notMeasured(p.name+": memory", notLocal)
	}
	return err
}

// idleMemory measures sandboxes that have been saved, and still run on the sentries that they began with.
func (p *pair) idleMemory() error {
	memory := p.row(mebibytes, "the idle parent's own memory, once saved")
	p.sleep(p.options.Settle)
	return p.inTurns(p.scaled(5), []row{memory}, func(s *side, _ int) error {
		p.sleep(p.options.Settle / 6)
		addPrivateMemory(memory.of(s), s.Sandbox)
		return nil
	})
}

// addPrivateMemory adds nothing for a server on another machine, or without root.
func addPrivateMemory(series *Series, sandboxes ...*ramet.Sandbox) {
	for _, processes := range processesOf(sandboxes) {
		if mib := PrivateMemoryOf(processes); mib > 0 {
			series.add(mib, nil)
		}
	}
}

// rewinds goes back and forth between two steps, whose edits must be to one file.
func (p *pair) rewinds(change func(s *side, number int) edit) error {
	type target struct {
		step  int
		check probe
	}
	targets := make(map[*side][]target)
	err := p.both(func(s *side) error {
		for number := range 2 {
			e := change(s, number)
			if err := apply(p.run, s.Sandbox, e); err != nil {
				return err
			}
			step, err := storedStep(p.run, s.Sandbox)
			if err != nil {
				return err
			}
			targets[s] = append(targets[s], target{step.Number, firstLine(e.path, e.text)})
		}
		return nil
	})
	if err != nil {
		return err
	}
	times := p.row(milliseconds, "rewind to first output")
	return p.inTurns(p.scaled(20), []row{times}, func(s *side, round int) error {
		to := targets[s][(round-1)%2]
		return sampleRewind(p.run, times.of(s), s, to.step, to.check)
	})
}

// sampleRewind also waits for the steps that it leaves, which would slow the other side.
func sampleRewind(r *run, times *Series, s *side, step int, check probe) error {
	r.sleep(r.options.Settle / 12)
	err := times.time(func() error {
		if _, err := s.Rewind(r.ctx, step); err != nil {
			return err
		}
		return r.probe(s.Sandbox, check)
	})
	if err != nil {
		return err
	}
	return awaitStoredStep(r, s.Sandbox)
}

// states measures the kernel's saved state. Between two samples it calls between.
func (p *pair) states(rounds int, between func(*side) error) error {
	sizes := p.row(kibibytes, "the saved state")
	return p.inTurns(rounds, []row{sizes}, func(s *side, round int) error {
		if round > 1 {
			if err := between(s); err != nil {
				return err
			}
		}
		size, err := stateSize(p.run, s.Sandbox)
		if err != nil {
			return err
		}
		sizes.of(s).add(float64(size)/kibibyte, nil)
		return nil
	})
}
