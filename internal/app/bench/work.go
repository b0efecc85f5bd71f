package bench

import (
	"cmp"
	"errors"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
)

// DefaultWorkload installs from PyPI and npm, and compiles.
const DefaultWorkload = `python3 -m venv v && v/bin/pip install -q --no-cache-dir flask==3.0.3 requests==2.32.3 &&
npm install --silent --no-audit --no-update-notifier --cache npm --prefix . typescript@5.5.4 rxjs@7.8.1 && cp -r node_modules/rxjs/src . &&
node_modules/.bin/tsc --target es2020 --moduleResolution node --outDir built src/index.ts`

type workload struct{ name, line string }

func (r *run) workloads() []workload {
	return []workload{
		{fmt.Sprintf("start %d processes", r.scaled(500)), fmt.Sprintf("for _ in $(seq %d); do /bin/true; done", r.scaled(500))},
		{fmt.Sprintf("write, copy, read and remove %d files", r.scaled(5000)), fmt.Sprintf("mkdir a && seq %d | split -l 500 -a 4 - a/ && cp -r a b && grep -rc 7 b && rm -r a b", 500*r.scaled(5000))},
		{"install and build", r.options.Workload},
	}
}

// timed has a line time itself in a new directory of the disk, and print the microseconds.
func (w workload) timed() string {
	return "bash -c " + shellQuoted(`cd "$(mktemp -d /var/tmp/work.XXXXXX)" && trap 'rm -rf "$PWD"' EXIT && began=${EPOCHREALTIME/[.,]} && (`+w.line+"\n) >&2 && echo $((${EPOCHREALTIME/[.,]} - began))")
}

func (r *run) sampleWork(series *Series, w workload, run func(line string) (string, error)) {
	for range r.scaled(3) {
		said, err := run(w.timed())
		micros, parseErr := strconv.ParseFloat(strings.TrimSpace(said), 64)
		if err != nil || parseErr != nil { // It has no time, and a zero would look like one.
			r.notMeasured(series.title(), cmp.Or(err, parseErr))
			return
		}
		series.add(micros/1000, nil)
	}
}

func (t *trial) work() {
	for _, size := range sizes {
		err := t.within(size, func(id string) {
			for _, w := range t.workloads() {
				t.sampleWork(t.series("%s, %s", w.name, sizeName(size)), w, func(line string) (string, error) { return t.exec(id, line) })
			}
		})
		if err != nil {
			t.lacks("work, "+sizeName(size), err)
		}
	}
}

// nativeWork is on this host, with its own programs and all of its CPUs.
func (r *run) nativeWork() {
	for _, w := range r.workloads() {
		series := r.series(milliseconds, "%s, %s", w.name, sizeName(sizes[0]))
		series.Provider = "no sandbox"
		r.sampleWork(series, w, func(line string) (string, error) {
			output, err := exec.CommandContext(r.ctx, "sh", "-c", line).Output()
			if failed, is := errors.AsType[*exec.ExitError](err); is {
				err = fmt.Errorf("%w: %s", err, failed.Stderr[max(0, len(failed.Stderr)-300):])
			}
			return string(output), err
		})
	}
}
