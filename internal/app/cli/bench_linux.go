package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"ramet/internal/app/bench"
	"ramet/internal/app/bench/provider"
)

func benchCommand(a *app) *cobra.Command {
	var options bench.Options
	var given benchFlags
	command := &cobra.Command{
		Use:       "bench [SCENARIO...]",
		Short:     "Measure a server, and compare it with runc on this host",
		ValidArgs: append(bench.Names(), bench.Methods()...),
		Args:      cobra.OnlyValidArgs,
		Long: "Measure a server through its API, and keep every sample. Times are also given in R, which is\n" +
			"the median time of `runc run` on this host in the same run.\n\n" +
			"By default all of these scenarios run: " + strings.Join(bench.Names(), ", ") + ".\n\n" +
			"With --provider, the command compares sandbox services, with your own keys and at your cost. It then uses the methods that are usual in this field: " +
			strings.Join(bench.Methods(), ", ") + ".",
		RunE: action(func(ctx context.Context, scenarios []string) error {
			options.Scenarios = scenarios
			return a.runBench(ctx, options, given)
		}),
	}
	flags := command.Flags()
	flags.StringVar(&options.Isolation, "isolation", "", "gvisor or microvm; with microvm the default scenarios are boot, cycle, exec and pause (default the server's)")
	flags.Float64Var(&options.Scale, "scale", 1, "multiply the number of samples and sandboxes")
	flags.IntVar(&options.Files, "files", 100000, "the number of files in a workspace, which --scale multiplies too")
	flags.StringVar(&options.NPMProject, "npm-project", "", "the `tar` of a Vite project and npm's cache that make bench packs, for the scenario npm")
	flags.StringVar(&options.Projects, "projects", "", "the `directory` in which make bench packs the real projects, for install, pytest, make and pgbench")
	flags.StringVar(&options.StackImages, "stack-images", "", "the `tar` of container images that make bench builds, for the scenario compose")
	flags.StringSliceVar(&options.Sides, "sides", nil, "where programs' work is measured: host (runc), sandbox, runsc, or several with commas (default all)")
	flags.IntVar(&options.Turns, "turns", 0, "the number of samples of programs' work on each side (default 3 or 5)")
	flags.DurationVar(&options.Settle, "settle", 3*time.Second, "how long to wait before each scenario")
	flags.StringVar(&options.Runsc, "runsc", "", "a stock runsc to measure too")
	flags.StringVar(&options.PythonSDK, "python-sdk", "", "also measure through Ramet's Python SDK, with this Python `program` that has it")
	flags.StringVar(&options.NodeSDK, "node-sdk", "", "also measure through Ramet's TypeScript SDK, which npm has installed in this `directory`")
	flags.StringVar(&options.E2B, "e2b", "", "also measure through E2B's SDK, which npm has installed in this `directory`")
	flags.StringVar(&options.Fleet, "fleet", "", "the `URL` of a fleet's drained node that takes the same key, to compare with this server")
	flags.StringVar(&options.Database, "database", "", "the `URL` of an empty PostgreSQL database, to fill with a simulated fleet")
	flags.StringArrayVar(&given.providers, "provider", nil, "a `service` to compare: "+provider.Kinds)
	flags.StringVar(&options.Outbound, "outbound", "", "a `URL` of yours for the providers' sandboxes to fetch")
	flags.StringVar(&options.Workload, "workload", bench.DefaultWorkload, "the shell `line` that installs and builds, in the providers' sandboxes and on this host")
	flags.DurationVar(&options.Threshold, "threshold", time.Second, "a step of the ramp passes if the p95 of the time to a first command is within this")
	flags.StringVar(&given.htmlFile, "html", "", "also write a page with charts to this `file`")
	flags.StringVarP(&given.jsonFile, "output", "o", "", "also write the JSON report to this file")
	return command
}

func (a *app) runBench(ctx context.Context, options bench.Options, given benchFlags) error {
	if err := checkBenchOptions(options); err != nil {
		return err
	}
	for _, text := range given.providers {
		name, open, err := provider.Parse(text, provider.Ramet(a.client.Config(), options.Isolation))
		if err != nil {
			return fmt.Errorf("--provider: %w", err)
		}
		options.Targets = append(options.Targets, bench.Target{Name: name, Open: open})
	}
	for _, name := range options.Scenarios {
		needsProvider := slices.Contains(bench.Methods(), name)
		if needsProvider != (len(given.providers) > 0) {
			return fmt.Errorf("%s: only %s go with --provider, and they need it", name, strings.Join(bench.Methods(), ", "))
		}
	}
	options.E2BVariables = clientVariables(a.client.Config())["e2b"]
	options.Progress = func(step string) { fmt.Fprintln(os.Stderr, "measuring", step) }

	// An interrupted run still has a report of what it has measured.
	report, runErr := bench.Run(ctx, a.client, options)
	if report == nil {
		return runErr
	}
	if err := writeJSONReport(report, given.jsonFile); err != nil {
		return err
	}
	if err := writeHTMLReport(report, given.htmlFile); err != nil {
		return err
	}
	if err := a.print(report, report.Table()...); err != nil {
		return err
	}
	if !a.json {
		fmt.Print(printable(report.Notes(), "\n"))
	}
	if failed := report.Errors(); failed > 0 {
		return fmt.Errorf("%d samples failed", failed)
	}
	return runErr
}

func checkBenchOptions(options bench.Options) error {
	switch {
	case options.Scale == 0 || !isWithin(options.Scale, 100):
		return errors.New("--scale must be above 0, and at most 100")
	case !slices.Contains([]string{"", "gvisor", "microvm"}, options.Isolation):
		return errors.New("--isolation must be gvisor or microvm")
	case options.Files < 10:
		return errors.New("--files must be at least 10")
	case options.Turns < 0:
		return errors.New("--turns must not be negative")
	}
	for _, side := range options.Sides {
		if !slices.Contains(bench.Sides(), side) {
			return fmt.Errorf("--sides: %q is none of %s", side, strings.Join(bench.Sides(), ", "))
		}
	}
	return nil
}

func writeJSONReport(report *bench.Report, file string) error {
	if file == "" {
		return nil
	}
	encoded, err := json.MarshalIndent(report, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(file, append(encoded, '\n'), 0o644)
}

func writeHTMLReport(report *bench.Report, file string) error {
	if file == "" {
		return nil
	}
	var page bytes.Buffer
	if err := report.WriteHTML(&page); err != nil {
		return err
	}
	return os.WriteFile(file, page.Bytes(), 0o644)
}

// benchFlags are the flags of bench that package bench does not take as they are.
type benchFlags struct {
	providers []string
	jsonFile  string
	htmlFile  string
}
