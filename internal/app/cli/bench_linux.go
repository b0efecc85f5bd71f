package cli

import (
	"bytes"
	"cmp"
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

func (a *app) benchCommand() *cobra.Command {
	var options bench.Options
	var output, page string
	var providers []string
	command := &cobra.Command{
		Use: "bench [SCENARIO...]", Short: "Measure a server, beside runc on this host", ValidArgs: append(bench.Names(), bench.Methods()...), Args: cobra.OnlyValidArgs,
		Long: "Measure a server through its API, and keep every sample. Times are also given in R:\n" +
			"the median time of `runc run` on this host, in the same run.\n\nThe scenarios, all by default: " + strings.Join(bench.Names(), ", ") + ".\n\n" +
			"With --provider, it compares services by the methods that are usual in this field, on your own keys and at your cost: " + strings.Join(bench.Methods(), ", ") + ".",
		RunE: action(func(ctx context.Context, scenarios []string) error {
			if !(options.Scale > 0 && options.Scale <= 100) {
				return errors.New("--scale must be above 0, and at most 100")
			} else if !slices.Contains([]string{"", "gvisor", "microvm"}, options.Isolation) {
				return errors.New("--isolation must be gvisor or microvm")
			}
			if options.Files < 10 {
				return errors.New("--files must be at least 10")
			}
			for _, text := range providers {
				name, open, err := provider.Parse(text, provider.Ramet(a.client.Config(), options.Isolation))
				if options.Contenders = append(options.Contenders, bench.Contender{Name: name, Open: open}); err != nil {
					return fmt.Errorf("--provider: %w", err)
				}
			}
			for _, name := range scenarios {
				if slices.Contains(bench.Methods(), name) != (len(providers) > 0) {
					return fmt.Errorf("%s: only %s go with --provider, and they need it", name, strings.Join(bench.Methods(), ", "))
				}
			}
			options.Scenarios, options.E2BVariables = scenarios, clientVariables(a.client.Config())["e2b"]
			options.Progress = func(step string) { fmt.Fprintln(os.Stderr, "measuring", step) }
			report, interrupted := bench.Run(ctx, a.client, options)
			if report == nil {
				return interrupted
			}
			if output != "" {
				encoded, err := json.MarshalIndent(report, "", "  ")
				if err := errors.Join(err, os.WriteFile(output, append(encoded, '\n'), 0o644)); err != nil {
					return err
				}
			}
			if page != "" {
				var content bytes.Buffer
				if err := cmp.Or(report.WriteHTML(&content), os.WriteFile(page, content.Bytes(), 0o644)); err != nil {
					return err
				}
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
			return interrupted
		}),
	}
	command.Flags().StringVar(&options.Isolation, "isolation", "", "gvisor, or microvm, whose default scenarios are boot, cycle, exec and pause (default the server's)")
	command.Flags().Float64Var(&options.Scale, "scale", 1, "multiply the number of samples and sandboxes")
	command.Flags().IntVar(&options.Files, "files", 100000, "the number of files in a workspace, which --scale multiplies too")
	command.Flags().StringVar(&options.NPMProject, "npm-project", "", "the `tar` of a Vite project and npm's cache that make bench packs, for the scenario npm")
	command.Flags().DurationVar(&options.Settle, "settle", 3*time.Second, "the pause before each scenario")
	command.Flags().StringVar(&options.Runsc, "runsc", "", "a stock runsc to measure too")
	command.Flags().StringVar(&options.PythonSDK, "python-sdk", "", "a Python `program` that has Ramet's SDK, to measure through that too")
	command.Flags().StringVar(&options.NodeSDK, "node-sdk", "", "a `directory` in which npm has installed Ramet's SDK, to measure through that too")
	command.Flags().StringVar(&options.E2B, "e2b", "", "a `directory` in which npm has installed e2b, to measure through that too")
	command.Flags().StringVar(&options.Fleet, "fleet", "", "the `URL` of a fleet's drained node that takes the same key, to compare with this server")
	command.Flags().StringVar(&options.Database, "database", "", "the `URL` of an empty PostgreSQL database, to fill with a simulated fleet")
	command.Flags().StringArrayVar(&providers, "provider", nil, "a `service` to compare: "+provider.Kinds)
	command.Flags().StringVar(&options.Outbound, "outbound", "", "a `URL` of yours for the providers' sandboxes to fetch")
	command.Flags().StringVar(&options.Workload, "workload", bench.DefaultWorkload, "the shell `line` that installs and builds, in them and on this host")
	command.Flags().DurationVar(&options.Threshold, "threshold", time.Second, "the p95 to a first command within which a step of the ramp passes")
	command.Flags().StringVar(&page, "html", "", "also write a page with charts to this `file`")
	command.Flags().StringVarP(&output, "output", "o", "", "also write the JSON report to this file")
	return command
}
