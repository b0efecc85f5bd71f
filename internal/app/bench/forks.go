package bench

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"

	"ramet/internal/app/bench/stock"
	"ramet/internal/image/builtin"
	ramet "ramet/sdk/go"
)

// holder keeps a heap, and on request proves that it and its file are there, or dirties some.
const holder = `
import os, sys, time
size = int(sys.argv[1]) << 20
heap = bytearray(b"h") * (size + 1)
with open("data", "wb") as file:
    for _ in range(size >> 20): file.write(b"f" * (1 << 20))
    file.write(b"f")
data = os.open("data", os.O_RDONLY)
while True:
    with open("in") as request: word = request.read().strip()
    answer = chr(heap[size]) + os.pread(data, 1, size).decode()
    if word == "dirty": heap[:1 << 20] = os.urandom(1 << 20)
    if word == "watch":
        open("watching", "w").close()
        longest, last = 0, time.time()
        while not os.path.exists("stop"):
            time.sleep(0.001)
            longest, last = max(longest, time.time() - last), time.time()
        os.remove("stop"); os.remove("watching")
        answer = str(longest * 1000)
    with open("out", "w") as out: out.write(answer + "\n")
`

func ask(word string) string { return "echo " + word + " >in; read -r answer <out; echo $answer" }

func (r *run) check(sandbox *ramet.Sandbox) error { return r.expect(sandbox, ask("check"), "hf\n") }

// withParent runs measure on a new sandbox that holds mib of heap, and as much in a file.
func (r *run) withParent(series *Series, mib int, measure func(*ramet.Sandbox)) {
	r.with(series, ramet.CreateOptions{MemoryMiB: 1536}, func(parent *ramet.Sandbox) {
		err := r.expect(parent, "mkfifo in out", "")
		if err == nil {
			_, err = parent.Start(r.ctx, ramet.Command{Argv: []string{"python3", "-c", holder, strconv.Itoa(r.scaled(mib))}})
		}
		if err == nil {
			err = r.check(parent)
		}
		if err != nil {
			series.add(0, err)
			return
		}
		r.pause(r.options.Settle / 6)
		measure(parent)
	})
}

// fork times a fork until every child has shown that it has the parent's state.
func (r *run) fork(series *Series, parent *ramet.Sandbox, count int) (children []*ramet.Sandbox) {
	_ = series.time(func() (err error) { // The series keeps the error.
		children, err = parent.Fork(r.ctx, ramet.ForkOptions{Count: count})
		return errors.Join(err, checkAll(children, r.check))
	})
	return children
}

func (r *run) removeAll(sandboxes []*ramet.Sandbox) {
	for _, sandbox := range sandboxes {
		_ = r.remove(sandbox) // Its time to live ends it otherwise.
	}
	r.pause(r.options.Settle / 12)
}

func (r *run) forkRepeatedly(series *Series, parent *ramet.Sandbox) {
	for range r.scaled(10) {
		r.removeAll(r.fork(series, parent, 5))
	}
}

func (r *run) forks() {
	first, repeated := r.series(milliseconds, "fork 5: first"), r.series(milliseconds, "fork 5: repeated")
	for range r.scaled(5) {
		r.withParent(first, 256, func(parent *ramet.Sandbox) { r.removeAll(r.fork(first, parent, 5)) })
	}
	r.withParent(repeated, 256, func(parent *ramet.Sandbox) {
		r.forkRepeatedly(repeated, parent)
		r.stall(parent)
		count := r.scaled(100)
		many := r.series(milliseconds, "fork %d", count)
		var children []*ramet.Sandbox
		for range r.scaled(3) {
			r.removeAll(children)
			r.pause(r.options.Settle)
			children = r.fork(many, parent, min(count, 100))
		}
		defer r.removeAll(children)
		r.pause(r.options.Settle)
		processes := processesOf(children)
		if len(processes) == 0 {
			r.notMeasured("memory private to a child", notLocal)
			return
		}
		private := r.series(mebibytes, "fork: memory private to a child")
		for _, dirs := range processes {
			private.add(PrivateMemoryOf(dirs), nil)
		}
	})
}

// stall measures the longest gap in a loop of the parent, which includes waiting for a CPU.
func (r *run) stall(parent *ramet.Sandbox) {
	series := r.series(milliseconds, "fork 1: the parent's stall, 1 MiB dirtied")
	for range r.scaled(10) {
		err := r.expect(parent, ask("dirty")+"; echo watch >in; until [ -e watching ]; do sleep 0.01; done", "hf\n")
		children, forkErr := parent.Fork(r.ctx, ramet.ForkOptions{})
		result, runErr := parent.Run(r.ctx, ": >stop; cat out")
		longest, parseErr := strconv.ParseFloat(strings.TrimSpace(result.Stdout), 64)
		series.add(longest, errors.Join(err, forkErr, runErr, parseErr))
		r.removeAll(children)
	}
}

// stockForks measures the same with runsc's checkpoint and restore.
func (r *run) stockForks() {
	const name = "fork 5: unpatched gVisor"
	if r.options.Runsc == "" || builtin.Base.Cached() == "" {
		r.notMeasured(name, "pass --runsc, on the server's own host")
		return
	}
	series := r.series(milliseconds, name)
	check := func(sandbox *stock.Sandbox) error {
		answer, err := sandbox.Run(r.ctx, "until [ -p out ]; do sleep 0.01; done; "+ask("check"))
		if err == nil && answer != "hf\n" {
			err = fmt.Errorf("a child answered %q", answer)
		}
		return err
	}
	host, parent, err := stock.Start(r.ctx, r.options.Runsc, builtin.Base.Cached(),
		"/bin/sh", "-c", `mkfifo in out; exec python3 -c "$0" "$1"`, holder, strconv.Itoa(r.scaled(256)))
	if err == nil {
		defer host.Close() //nolint:errcheck // It is only a temporary directory.
		err = check(parent)
	}
	if err != nil {
		series.add(0, err)
		return
	}
	for range r.scaled(3) {
		var children []*stock.Sandbox
		_ = series.time(func() (err error) { // The series keeps the error.
			if children, err = parent.Fork(r.ctx, 5); err != nil {
				return err
			}
			return checkAll(children, check)
		})
		for _, child := range children {
			_ = child.Delete() // Close tries again.
		}
	}
}

func checkAll[Sandbox any](children []Sandbox, check func(Sandbox) error) error {
	errs := make([]error, len(children))
	var all sync.WaitGroup
	for i, child := range children {
		all.Go(func() { errs[i] = check(child) })
	}
	all.Wait()
	return errors.Join(errs...)
}

func (r *run) forkScaling() {
	for _, mib := range []int{0, 1024} {
		series := r.series(milliseconds, "fork 5: %d MiB of each", r.scaled(mib))
		r.withParent(series, mib, func(parent *ramet.Sandbox) { r.forkRepeatedly(series, parent) })
	}
	depth := r.scaled(100)
	shallow, deep := r.series(milliseconds, "fork 5: at depth 1"), r.series(milliseconds, "fork 5: at depth %d", depth)
	chain := r.series(milliseconds, "fork 1: each link of a chain")
	r.withParent(deep, 256, func(parent *ramet.Sandbox) {
		for i := 1; i <= depth; i++ {
			children := r.fork(chain, parent, 1)
			if _ = r.remove(parent); len(children) == 0 {
				return
			}
			if parent = children[0]; i == 1 {
				r.forkRepeatedly(shallow, parent)
			}
		}
		r.forkRepeatedly(deep, parent)
		_ = r.remove(parent)
	})
}

func (r *run) pauses() {
	plain, first := r.series(milliseconds, "pause: a plain write and fsync of all"), r.series(milliseconds, "pause: first, of all")
	plainSmall, later := r.series(milliseconds, "pause: a plain write and fsync of 1 MiB"), r.series(milliseconds, "pause: 1 MiB dirtied")
	resume := r.series(milliseconds, "resume to first output")
	cycle := func(series *Series, parent *ramet.Sandbox) {
		_ = series.time(func() error {
			_, err := parent.Pause(r.ctx, ramet.PauseOptions{})
			return err
		})
		r.pause(r.options.Settle / 12)
		_ = resume.time(func() error { return r.check(parent) })
	}
	for i := range r.scaled(3) {
		writePlainly(plain, 2*r.scaled(256))
		r.withParent(first, 256, func(parent *ramet.Sandbox) {
			cycle(first, parent)
			for j := 0; i == 0 && j < r.scaled(10); j++ {
				writePlainly(plainSmall, 1)
				if err := r.expect(parent, ask("dirty"), "hf\n"); err != nil {
					later.add(0, err)
				}
				cycle(later, parent)
			}
		})
	}
}

// writePlainly assumes that the server's data is on the disk of /var/tmp.
func writePlainly(series *Series, mib int) {
	file, err := os.CreateTemp("/var/tmp", "ramet-bench-")
	if err != nil {
		series.add(0, fmt.Errorf("a plain write: %w", err))
		return
	}
	defer file.Close()
	data := bytes.Repeat([]byte("p"), mebibyte)
	_ = series.time(func() error {
		for range mib {
			if _, err := file.Write(data); err != nil {
				return err
			}
		}
		return file.Sync()
	})
	_ = os.Remove(file.Name())
}
