package bench

import (
	"errors"
	"strconv"
	"strings"

	ramet "ramet/sdk/go"
)

// fork times a fork until every child has shown that it has the parent's state.
func (r *run) fork(series *Series, parent *ramet.Sandbox, count int) (children []*ramet.Sandbox) {
	series.sample(func() (err error) {
		children, err = parent.Fork(r.ctx, ramet.ForkOptions{Count: count})
		return errors.Join(err, checkAll(children, func(sandbox *ramet.Sandbox) error { return checkHolder(r, sandbox) }))
	})
	return children
}

func forkRepeatedly(r *run, series *Series, parent *ramet.Sandbox) {
	for range r.scaled(10) {
		r.removeAll(r.fork(series, parent, 5))
	}
}

// measureForks measures a parent's first fork, its later ones, and a fork of many.
func measureForks(r *run) {
	first := r.series(milliseconds, "fork 5: first")
	repeated := r.series(milliseconds, "fork 5: repeated")
	for range r.scaled(5) {
		withParent(r, first, 256, func(parent *ramet.Sandbox) {
			r.removeAll(r.fork(first, parent, 5))
		})
	}
	withParent(r, repeated, 256, func(parent *ramet.Sandbox) {
		forkRepeatedly(r, repeated, parent)
		stall(r, parent)
		forkMany(r, parent)
	})
	r.judgeInR(first, 2.5)
	r.judgeInR(repeated, 2.5)
}

// forkMany also measures the memory of the last fork's children.
func forkMany(r *run, parent *ramet.Sandbox) {
	count := r.scaled(100)
	many := r.series(milliseconds, "fork %d", count)
	var children []*ramet.Sandbox
	for range r.scaled(3) {
		r.removeAll(children)
		r.sleep(r.options.Settle)
		children = r.fork(many, parent, min(count, 100))
	}
	defer r.removeAll(children)
	r.judgeInR(many, 70)
	r.sleep(r.options.Settle)
	processes := processesOf(children)
	if len(processes) == 0 {
		r.notMeasured("memory private to a child", notLocal)
		return
	}
	private := r.series(mebibytes, "fork: memory private to a child")
	for _, dirs := range processes {
		private.add(PrivateMemoryOf(dirs), nil)
	}
}

// stall measures the longest gap in a loop of the parent, which includes waiting for a CPU.
func stall(r *run, parent *ramet.Sandbox) {
	series := r.series(milliseconds, "fork 1: the parent's stall, 1 MiB dirtied")
	for range r.scaled(10) {
		err := r.expect(parent, askHolder("dirty")+"; echo watch >in; until [ -e watching ]; do sleep 0.01; done", "hf\n")
		children, forkErr := parent.Fork(r.ctx, ramet.ForkOptions{})
		result, runErr := parent.Run(r.ctx, ": >stop; cat out")
		longest, parseErr := strconv.ParseFloat(strings.TrimSpace(result.Stdout), 64)
		series.add(longest, errors.Join(err, forkErr, runErr, parseErr))
		r.removeAll(children)
	}
}

// measureForkScaling measures how a fork depends on the parent's size, and on the number of its ancestors.
func measureForkScaling(r *run) {
	for _, mib := range []int{0, 1024} {
		series := r.series(milliseconds, "fork 5: %d MiB of each", r.scaled(mib))
		withParent(r, series, mib, func(parent *ramet.Sandbox) { forkRepeatedly(r, series, parent) })
	}
	depth := r.scaled(100)
	shallow := r.series(milliseconds, "fork 5: at depth 1")
	deep := r.series(milliseconds, "fork 5: at depth %d", depth)
	chain := r.series(milliseconds, "fork 1: each link of a chain")
	withParent(r, deep, 256, func(parent *ramet.Sandbox) {
		for i := 1; i <= depth; i++ {
			children := r.fork(chain, parent, 1)
			r.discard(parent)
			if len(children) == 0 {
				return
			}
			parent = children[0]
			if i == 1 {
				forkRepeatedly(r, shallow, parent)
			}
		}
		forkRepeatedly(r, deep, parent)
		r.discard(parent)
	})
}
