package bench

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// costSeries are the wall time and the CPU time of the same samples.
type costSeries struct{ wall, cpu *Series }

func (r *run) costSeries(name, side string) costSeries {
	return costSeries{
		wall: r.series(milliseconds, "%s (%s)", name, side),
		cpu:  r.series(milliseconds, "%s, CPU time (%s)", name, side),
	}
}

func (s costSeries) add(c cost, err error) {
	s.wall.add(float64(c.wall)/float64(time.Millisecond), err)
	if err == nil && c.cpu > 0 {
		s.cpu.add(float64(c.cpu)/float64(time.Millisecond), nil)
	}
}

func (r *run) contrastCosts(name, how string, subject, control costSeries) {
	r.contrast(name+", "+how, subject.wall, control.wall)
	r.contrast(name+", CPU time, "+how, subject.cpu, control.cpu)
}

// turns returns the number of samples to take on each side.
func (r *run) turns(usual int) int { return cmp.Or(r.options.Turns, r.scaled(usual)) }

// onEachSide makes a scenario of a workload.
func onEachSide(describe func(*run) workload) func(*run) {
	return func(r *run) { measureWorkload(r, describe(r)) }
}

// measureWorkload has the sides take turns, so that all meet the same noise.
func measureWorkload(r *run, w workload) {
	if w.archive != "" && r.options.Projects == "" {
		r.notMeasured(w.name, "pass --projects")
		return
	}
	var setups []*setup
	for _, side := range Sides() {
		if !isPicked(r.options.Sides, side) {
			continue
		}
		start, closeSide, err := r.openSide(side)
		if err != nil {
			r.notMeasured(fmt.Sprintf("%s (%s)", w.name, side), err)
			continue
		}
		defer func() { r.fail(w.name, closeSide()) }()
		s := &setup{run: r, workload: w, side: side, costs: r.costSeries(w.name, side)}
		defer func() { r.fail(w.name, s.close()) }()
		if err := s.open(start); err != nil {
			s.costs.add(cost{}, err)
			continue
		}
		setups = append(setups, s)
	}
	for turn := 0; turn < r.turns(w.turns) && r.ctx.Err() == nil; turn++ {
		for _, s := range setups {
			s.costs.add(s.sample())
		}
	}
	compareSides(r, w, setups)
}

func compareSides(r *run, w workload, setups []*setup) {
	if len(setups) == 0 || setups[0].side != hostSide {
		return
	}
	host := setups[0]
	for _, s := range setups[1:] {
		r.contrastCosts(w.name, s.side+" against host", s.costs, host.costs)
		if s.side == sandboxSide && w.target > 0 {
			r.judgeRatio(s.costs.wall, host.costs.wall, atMost(w.target))
		}
	}
}

// A setup is the machines that run one workload on one side.
type setup struct {
	run                 *run
	workload            workload
	side                string
	workers, neighbours []*shell
	costs               costSeries
}

func (s *setup) open(start startFunc) error {
	for range s.workload.copies {
		m, err := start()
		if err != nil {
			return err
		}
		s.workers = append(s.workers, startShell(s.run.ctx, m))
		if err := s.unpackArchive(m); err != nil {
			return err
		}
	}
	for range s.workload.busyNeighbours {
		m, err := start()
		if err != nil {
			return err
		}
		s.neighbours = append(s.neighbours, startShell(s.run.ctx, m))
	}
	return doInAll(s.workers, s.workload.setUp)
}

// unpackArchive replaces none of the template's files.
func (s *setup) unpackArchive(m machine) error {
	if s.workload.archive == "" {
		return nil
	}
	archive, err := os.Open(filepath.Join(s.run.options.Projects, s.workload.archive))
	if err != nil {
		return err
	}
	defer archive.Close()
	argv := []string{"tar", "--extract", "--directory=/", "--skip-old-files", "--keep-directory-symlink"}
	// The wrapper hides the file, so that the runtime gets a pipe and not a descriptor of the host's disk.
	return m.stream(s.run.ctx, rootUser, argv, struct{ io.Reader }{archive}, io.Discard)
}

// A neighbour computes only during its own side's sample.
const (
	startComputing = "(while :; do :; done) >/dev/null 2>&1 & echo $! >pid"
	stopComputing  = "kill $(<pid)"
)

func (s *setup) sample() (cost, error) {
	w := s.workload
	if err := doInAll(s.workers, w.reset); err != nil {
		return cost{}, err
	}
	if err := doInAll(s.neighbours, startComputing); err != nil {
		return cost{}, err
	}
	s.run.sleep(s.run.options.Settle / 12)
	taken, lineErr := timeLine(s.workers, w.line, w.want)
	stopErr := doInAll(s.neighbours, stopComputing)
	if err := errors.Join(lineErr, stopErr); err != nil {
		return taken, err
	}
	return taken, doInAll(s.workers, w.check)
}

func (s *setup) close() error {
	return checkAll(slices.Concat(s.workers, s.neighbours), (*shell).close)
}

func doInAll(shells []*shell, line string) error {
	return checkAll(shells, func(s *shell) error { return s.do(line) })
}
