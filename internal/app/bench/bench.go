// Package bench measures a server through its public API, as any client would. Only the scenarios with many records drive a store themselves.
package bench

import (
	"context"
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
	// Scenarios names those to run. With none, all run.
	Scenarios []string
	// Isolation is by default the server's, which the clients in other languages always get.
	Isolation string
	Scale     float64
	// Files is the size of a workspace, before Scale multiplies it.
	Files int
	// NPMProject is a tar of the folder project, with a lock file and npm's cache.
	NPMProject string
	// Settle is the pause before each scenario, in which the server's background work ends.
	Settle time.Duration
	Runsc  string
	// E2B is a directory from which Node finds that package, and E2BVariables point it at the server.
	E2B          string
	E2BVariables map[string]string
	// PythonSDK is a Python that has the SDK, and NodeSDK a directory from which Node finds it.
	PythonSDK, NodeSDK string
	// Fleet is the URL of a drained node, which takes the server's key. Database is that of an empty PostgreSQL database.
	Fleet, Database string
	// Contenders are measured with the field's methods, and then nothing else is.
	Contenders []Contender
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

var scenarios = []scenario{
	{"boot", (*run).boots},
	{"cycle", func(r *run) { r.inARow(30) }},
	{"exec", (*run).exec},
	{"e2b", (*run).e2b},
	{"sdks", (*run).sdks},
	{"sustained", func(r *run) { r.inARow(500) }},
	{"burst", (*run).burst},
	{"idle", (*run).idle},
	{"fork", (*run).forks},
	{"fork-stock", (*run).stockForks},
	{"fork-scaling", (*run).forkScaling},
	{"pause", (*run).pauses},
	{"saves", (*run).saves},
	{"code", (*run).code},
	{"history", (*run).history},
	{"rewind", (*run).rewinds},
	{"diff", (*run).diffs},
	{"files", (*run).files},
	{"workspace", (*run).workspace},
	{"long-life", (*run).longLife},
	{"npm", (*run).npm},
	{"watches", (*run).watches},
	{"network", (*run).network},
	{"template", (*run).templates},
	{"images", (*run).images},
	{"list", (*run).lists},
	{"desktop", (*run).desktop},
	{"edge", (*run).edge},
	{"fleet", (*run).fleet},
	{"placement", (*run).placement},
}

// Names returns the scenarios' names.
func Names() (names []string) {
	for _, s := range scenarios {
		names = append(names, s.name)
	}
	return names
}

// Methods returns the names of those for contenders.
func Methods() (names []string) {
	for _, m := range methods {
		names = append(names, m.name)
	}
	return names
}

// Run measures the baselines, and then the contenders or the scenarios.
func Run(ctx context.Context, client *ramet.Client, options Options) (*Report, error) {
	r := &run{ctx, client, options, &Report{
		Version: 1, Time: time.Now().UTC(), Machine: describeMachine(), Versions: map[string]string{"ramet bench": version.String() + ", " + runtime.Version()},
		Isolation: options.Isolation, NotMeasured: []string{},
	}}
	if len(options.Contenders) > 0 {
		r.compare()
	} else if err := r.measureServer(); err != nil {
		return nil, err
	}
	r.report.Series = slices.DeleteFunc(r.report.Series, func(s *Series) bool { return len(s.Samples) == 0 })
	for _, series := range r.report.Series {
		series.Stats = summarize(series.Samples)
	}
	return r.report, ctx.Err()
}

func (r *run) compare() {
	r.baselines()
	for _, c := range r.options.Contenders {
		r.contend(c, r.options.Scenarios)
	}
	if len(r.options.Scenarios) == 0 || slices.Contains(r.options.Scenarios, "work") {
		r.options.Progress("no sandbox: work")
		r.nativeWork()
	}
}

func (r *run) measureServer() error {
	picked := r.options.Scenarios
	if _, err := r.client.List(r.ctx, ramet.Running); err != nil {
		return err
	} else if err := r.client.Health(r.ctx); err != nil {
		return fmt.Errorf("the server is not ready: %w", err)
	}
	if r.options.Isolation == microVM {
		if err := r.noteEmulation(); err != nil {
			return err
		} else if len(picked) == 0 {
			picked = microVMScenarios
		}
	}
	for i, s := range append([]scenario{{"baselines", (*run).baselines}}, scenarios...) {
		if i == 0 || len(picked) == 0 || slices.Contains(picked, s.name) {
			r.options.Progress(s.name)
			r.pause(r.options.Settle)
			s.measure(r)
		}
	}
	return nil
}

func (r *run) pause(d time.Duration) {
	select {
	case <-time.After(d):
	case <-r.ctx.Done():
	}
}

func (r *run) scaled(count int) int { return int(math.Ceil(float64(count) * r.options.Scale)) }

func (r *run) series(unit, format string, args ...any) *Series {
	s := &Series{Name: fmt.Sprintf(format, args...), Unit: unit, Samples: []float64{}, Errors: []string{}}
	r.report.Series = append(r.report.Series, s)
	return s
}

func (r *run) notMeasured(what string, why any) {
	r.report.NotMeasured = append(r.report.NotMeasured, fmt.Sprintf("%s: %v", what, why))
}
