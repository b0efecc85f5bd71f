package bench

import (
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

// A providerWorkload needs only a shell, so that it runs in any provider's sandbox.
type providerWorkload struct{ name, line string }

func (r *run) providerWorkloads() []providerWorkload {
	processes := r.scaled(500)
	files := r.scaled(5000)
	return []providerWorkload{
		{
			name: fmt.Sprintf("start %d processes", processes),
			line: fmt.Sprintf("for _ in $(seq %d); do /bin/true; done", processes),
		},
		{
			name: fmt.Sprintf("write, copy, read and remove %d files", files),
			line: fmt.Sprintf("mkdir a && seq %d | split -l 500 -a 4 - a/ && cp -r a b && grep -rc 7 b && rm -r a b", 500*files),
		},
		{name: "install and build", line: r.options.Workload},
	}
}

// timed returns a shell line that runs the workload in a new directory on the disk, and prints the microseconds that it took.
func (w providerWorkload) timed() string {
	return "bash -c " + shellQuoted(`cd "$(mktemp -d /var/tmp/work.XXXXXX)" && trap 'rm -rf "$PWD"' EXIT && began=${EPOCHREALTIME/[.,]} && (`+w.line+"\n) >&2 && echo $((${EPOCHREALTIME/[.,]} - began))")
}

// sampleWork records no sample for a failure, since a zero would look like a time.
func (r *run) sampleWork(series *Series, w providerWorkload, run func(line string) (string, error)) {
	for range r.scaled(3) {
		stdout, err := run(w.timed())
		if err != nil {
			r.notMeasured(series.title(), err)
			return
		}
		micros, err := strconv.ParseFloat(strings.TrimSpace(stdout), 64)
		if err != nil {
			r.notMeasured(series.title(), err)
			return
		}
		series.add(micros/1000, nil)
	}
}

func (t *trial) work() {
	for _, size := range sizes {
		err := t.withSandbox(size, func(id string) {
			inSandbox := func(line string) (string, error) { return t.exec(id, line) }
			for _, w := range t.providerWorkloads() {
				series := t.series("%s, %s", w.name, sizeName(size))
				t.sampleWork(series, w, inSandbox)
			}
		})
		if err != nil {
			t.notMeasured("work, "+sizeName(size), err)
		}
	}
}

// nativeWork runs the workloads without a sandbox, with this host's own programs and all of its CPUs.
func (r *run) nativeWork() {
	for _, w := range r.providerWorkloads() {
		series := r.series(milliseconds, "%s, %s", w.name, sizeName(sizes[0]))
		series.Provider = "no sandbox"
		r.sampleWork(series, w, func(line string) (string, error) {
			output, err := exec.CommandContext(r.ctx, "sh", "-c", line).Output()
			if failed, ok := errors.AsType[*exec.ExitError](err); ok {
				err = fmt.Errorf("%w: %s", err, failed.Stderr[max(0, len(failed.Stderr)-300):])
			}
			return string(output), err
		})
	}
}
