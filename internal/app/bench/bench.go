// Package bench owns the benchmarks behind `ramet bench`, and their report.
//
// A scenario measures a Ramet server through its public API, as any client would. Only the scenarios with many records drive a
// store themselves. A method measures a target, which is any sandbox service that package provider can reach.
// Both add samples to series. The lists scenarios in bench.go and methods in methods.go lead to the code of each.
package bench

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"time"

	"ramet/internal/app/version"
	ramet "ramet/sdk/go"
)

// Options configures a run.
type Options struct {
	// Scenarios names the scenarios to run. If it is empty, all of them run.
	Scenarios []string
	// Isolation is by default the server's, which the clients in other languages always get.
	Isolation string
	Scale     float64
	// Files is the size of a workspace, before Scale multiplies it.
	Files int
	// NPMProject is a tar of the folder project, with a lock file and npm's cache.
	NPMProject string
	// Projects is the directory of the archives that the real projects need.
	Projects string
	// StackImages is the archive of the images that stack/compose.yaml names.
	StackImages string
	// Sides names the sides on which workloads run. If it is empty, they run on all.
	Sides []string
	// Turns is the number of samples of a workload on each side. If it is zero, each workload has its own.
	Turns int
	// Settle is the wait before each scenario, in which the server's background work ends.
	Settle time.Duration
	Runsc  string
	// E2B is a directory from which Node finds that package, and E2BVariables point it at the server.
	E2B          string
	E2BVariables map[string]string
	// PythonSDK is a Python that has the SDK, and NodeSDK a directory from which Node finds it.
	PythonSDK, NodeSDK string
	// Fleet is the URL of a drained node, which takes the server's key. Database is that of an empty PostgreSQL database.
	Fleet, Database string
	// Targets are the services to compare. If there are any, Scenarios names methods, and no scenario runs.
	Targets []Target
	// Outbound is a URL for sandboxes to fetch, Workload a shell line, and Threshold the p95 that a ramp must keep.
	Outbound, Workload string
	Threshold          time.Duration
	Progress           func(step string)
}

// run is one run in progress.
type run struct {
	ctx     context.Context
	client  *ramet.Client
	options Options
	report  *Report
}

type scenario struct {
	name    string
	measure func(*run)
}

var scenarios = slices.Concat(serverScenarios, workScenarios)

var serverScenarios = []scenario{
	{"boot", measureBoots},
	{"cycle", measureCycles},
	{"sizes", measureSizes},
	{"exec", measureExec},
	{"e2b", measureE2B},
	{"sdks", measureSDKs},
	{"sustained", measureSustained},
	{"burst", measureBurst},
	{"idle", measureIdle},
	{"fork", measureForks},
	{"fork-stock", measureStockForks},
	{"fork-scaling", measureForkScaling},
	{"pause", measurePauses},
	{"saves", measureSaves},
	{"code", measureCode},
	{"history", measureHistory},
	{"rewind", measureRewinds},
	{"diff", measureDiffs},
	{"files", measureFiles},
	{"workspace", measureWorkspace},
	{"long-life", measureLongLife},
	{"npm", measureNPM},
	{"watches", measureWatches},
	{"network", measureNetwork},
	{"template", measureTemplates},
	{"images", measureImages},
	{"images-stored", measureStoredImages},
	{"images-similar", measureSimilarImages},
	{"images-lazy", measureLazyImages},
	{"list", measureLists},
	{"desktop", measureDesktop},
	{"compose", measureCompose},
	{"edge", measureEdge},
	{"fleet", measureFleet},
	{"placement", measurePlacement},
}

// workScenarios measure programs inside a sandbox. Each has its own control, and needs no baseline.
var workScenarios = []scenario{
	{"processes", onEachSide(processesWorkload)},
	{"processes-parallel", onEachSide(parallelProcessesWorkload)},
	{"processes-contended", onEachSide(contendedProcessesWorkload)},
	{"pipelines", onEachSide(pipelinesWorkload)},
	{"git", onEachSide(gitWorkload)},
	{"stat", onEachSide(statWorkload)},
	{"volume", measureVolume},
	{"install", onEachSide(installWorkload)},
	{"pytest", onEachSide(pytestWorkload)},
	{"make", onEachSide(makeWorkload)},
	{"pgbench-read", onEachSide(pgbenchReadWorkload)},
	{"pgbench", onEachSide(pgbenchWorkload)},
}

// Names returns the scenarios' names.
func Names() (names []string) {
	for _, s := range scenarios {
		names = append(names, s.name)
	}
	return names
}

// Methods returns the names of the methods, which measure targets.
func Methods() (names []string) {
	for _, m := range methods {
		names = append(names, m.name)
	}
	return names
}

// Run measures the baselines, and then either the targets or the server's scenarios.
func Run(ctx context.Context, client *ramet.Client, options Options) (*Report, error) {
	report := &Report{
		Version:     1,
		Time:        time.Now().UTC(),
		Machine:     describeMachine(),
		Versions:    map[string]string{"ramet bench": version.String() + ", " + runtime.Version()},
		Isolation:   options.Isolation,
		NotMeasured: []string{},
	}
	r := &run{ctx: ctx, client: client, options: options, report: report}
	if len(options.Targets) > 0 {
		r.compareTargets()
	} else {
		err := r.measureServer()
		if err != nil {
			return nil, err
		}
	}
	report.Series = slices.DeleteFunc(report.Series, func(s *Series) bool { return len(s.Samples) == 0 })
	for _, series := range report.Series {
		series.Stats = summarize(series.Samples)
	}
	return report, ctx.Err()
}

func (r *run) measureServer() error {
	// A run with a wrong URL or key ends here, and does not count as failed samples.
	if _, err := r.client.List(r.ctx, ramet.Running); err != nil {
		return err
	}
	if err := r.client.Health(r.ctx); err != nil {
		return fmt.Errorf("the server is not ready: %w", err)
	}
	picked := r.options.Scenarios
	if r.options.Isolation == microVM {
		if err := r.noteEmulation(); err != nil {
			return err
		}
		if len(picked) == 0 {
			picked = microVMScenarios
		}
	}
	isWanted := func(s scenario) bool { return isPicked(picked, s.name) }
	if slices.ContainsFunc(serverScenarios, isWanted) {
		r.begin("baselines")
		r.baselines()
	}
	for _, s := range scenarios {
		if isWanted(s) {
			r.begin(s.name)
			s.measure(r)
		}
	}
	return nil
}

const microVM = "microvm"

// microVMScenarios are the default for microVMs. The others hold hundreds of machines, or measure what is the same for both kinds of isolation.
var microVMScenarios = []string{"boot", "cycle", "exec", "pause"}

// noteEmulation finds out whether the microVMs run without KVM. It also starts the server's pool of microVMs, if those are not its default.
func (r *run) noteEmulation() error {
	sandbox, err := r.create(r.client, ramet.CreateOptions{})
	if err != nil {
		return err
	}
	result, err := sandbox.Run(r.ctx, "grep -q 'QEMU TCG' /proc/cpuinfo")
	r.report.Emulated = result.ExitCode == 0
	return errors.Join(err, r.remove(sandbox))
}

// isPicked takes an empty choice to mean all.
func isPicked(picked []string, name string) bool {
	return len(picked) == 0 || slices.Contains(picked, name)
}

// begin announces a step, and lets the background work of the previous step end.
func (r *run) begin(step string) {
	r.options.Progress(step)
	r.sleep(r.options.Settle)
}

// sleep ends early after an interrupt.
func (r *run) sleep(d time.Duration) {
	select {
	case <-time.After(d):
	case <-r.ctx.Done():
	}
}

func (r *run) scaled(count int) int { return int(math.Ceil(float64(count) * r.options.Scale)) }

// series adds a series to the report. A series that gets no sample is left out in the end.
func (r *run) series(unit, format string, args ...any) *Series {
	s := &Series{Name: fmt.Sprintf(format, args...), Unit: unit, Samples: []float64{}, Errors: []string{}}
	r.report.Series = append(r.report.Series, s)
	return s
}

func (r *run) notMeasured(what string, why any) {
	r.report.NotMeasured = append(r.report.NotMeasured, fmt.Sprintf("%s: %v", what, why))
}

// fail records an error that ends a scenario, if there is one.
func (r *run) fail(name string, err error) {
	if err != nil {
		r.series(milliseconds, "%s: cut short", name).add(0, err)
	}
}
