package bench

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"

	ramet "ramet/sdk/go"
)

const microVM = "microvm"

// microVMScenarios are its default. The others hold hundreds of machines, or measure what is the same for both kinds.
var microVMScenarios = []string{"boot", "cycle", "exec", "pause"}

// create gives a sandbox the run's isolation.
func (r *run) create(client *ramet.Client, options ramet.CreateOptions) (*ramet.Sandbox, error) {
	options.Isolation = r.options.Isolation
	return client.Create(r.ctx, options)
}

// noteEmulation also starts the server's pool of microVMs, if that is not its default.
func (r *run) noteEmulation() error {
	sandbox, err := r.create(r.client, ramet.CreateOptions{})
	if err != nil {
		return err
	}
	result, err := sandbox.Run(r.ctx, "grep -q 'QEMU TCG' /proc/cpuinfo")
	r.report.Emulated = result.ExitCode == 0
	return errors.Join(err, r.remove(sandbox))
}

// boots sets a pool hit and a fork against a cold boot, which a size that has no snapshot yet takes.
func (r *run) boots() {
	cold, pooled := r.series(milliseconds, "boot: cold, to first output"), r.series(milliseconds, "boot: a pool hit, to first output")
	greeted, forked := r.series(milliseconds, "boot: fork 5, until their agents have answered"), r.series(milliseconds, "boot: fork 5, to first output of all")
	first := func(series *Series, options ramet.CreateOptions) (made []*ramet.Sandbox) {
		r.pause(r.options.Settle)
		_ = series.time(func() error { // The series keeps the error.
			sandbox, err := r.create(r.client, options)
			if err != nil {
				return err
			}
			made = append(made, sandbox)
			return r.ready(sandbox)
		})
		return made
	}
	var guest, whole []float64
	for i := range r.scaled(5) {
		r.removeAll(first(cold, ramet.CreateOptions{DiskMiB: 1024 + int(r.report.Time.Unix()%1000)*10 + i}))
		made := first(pooled, ramet.CreateOptions{})
		for _, parent := range made {
			r.pause(r.options.Settle)
			_ = forked.time(func() error {
				var children []*ramet.Sandbox
				err := greeted.time(func() (err error) {
					children, err = parent.Fork(r.ctx, ramet.ForkOptions{Count: 5})
					return err
				})
				made = append(made, children...)
				return errors.Join(err, checkAll(children, r.ready))
			})
			for _, dirs := range processesOf(made[1:]) {
				guest, whole = append(guest, privateGuestMemoryOf(dirs)), append(whole, PrivateMemoryOf(dirs))
			}
		}
		r.removeAll(made)
	}
	if len(whole) == 0 {
		r.notMeasured("boot: a fresh child's memory", notLocal)
		return
	}
	r.series(mebibytes, "boot: all memory private to a fresh child").Samples = whole
	if r.options.Isolation == microVM {
		r.series(mebibytes, "boot: guest memory private to a fresh child").Samples = guest
	}
}

// privateGuestMemoryOf returns the MiB written to mappings of a layer, and to the RAM between them, which QEMU marks as not to be forked.
func privateGuestMemoryOf(processes []string) (total float64) {
	for _, dir := range processes {
		mappings, _ := os.ReadFile(dir + "/smaps")
		var isLayer bool
		var kibibytes float64
		for line := range strings.Lines(string(mappings)) {
			switch fields := strings.Fields(line); {
			case fields[0] == "Anonymous:":
				kibibytes, _ = strconv.ParseFloat(fields[1], 64)
			case fields[0] == "VmFlags:" && (isLayer || slices.Contains(fields, "dc")):
				total += kibibytes / 1024
			case !strings.HasSuffix(fields[0], ":"):
				isLayer = strings.Contains(line, "/memfd:ramet-")
			}
		}
	}
	return total
}
