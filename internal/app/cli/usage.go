package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	ramet "ramet/sdk/go"
)

const projectHelp = "for an admin, another project, or '*' for all"

func (a *app) usageCommand() *cobra.Command {
	var query ramet.UsageQuery
	command := &cobra.Command{
		Use: "usage [SANDBOX]", Short: "Add up CPU time, memory, disk and traffic, and their cost", Args: arguments(0, 1), ValidArgsFunction: a.completeSandbox,
		RunE: action(func(ctx context.Context, args []string) error {
			query.Sandbox = append(args, "")[0]
			report, err := a.client.Usage(ctx, query)
			if err != nil {
				return err
			}
			hours := func(seconds float64) string { return fmt.Sprintf("%.3f", seconds/3600) }
			span := func(seconds float64) time.Duration { return time.Duration(seconds*10) * time.Second / 10 }
			rows := [][]any{{strings.ToUpper(query.By), "RUNNING", "CPU", "MEMORY GiB-h", "DISK GiB-h", "ARCHIVE GiB-h", "SENT", "RECEIVED", report.Currency}}
			for _, r := range report.Rows {
				rows = append(rows, []any{
					strings.TrimSpace(cmp.Or(r.Key, "-") + " " + r.Name), span(r.RunningSeconds), span(r.CPUSeconds), hours(r.MemoryGiBSeconds), hours(r.DiskGiBSeconds), hours(r.ArchiveGiBSeconds),
					mebibytes(r.SentBytes), mebibytes(r.ReceivedBytes), map[bool]string{true: fmt.Sprintf("%.4f", r.Cost)}[report.Currency != ""],
				})
			}
			return a.print(report, rows...)
		}),
	}
	command.Flags().StringVar(&query.By, "by", "project", "one row for each sandbox, day, project or label:NAME")
	command.Flags().StringVar(&query.From, "from", "", "the first `day`, in UTC, such as 2026-01-31")
	command.Flags().StringVar(&query.To, "to", "", "the last `day`")
	command.Flags().StringVar(&query.Project, "project", "", projectHelp)
	command.Flags().VarP((*labelsValue)(&query.Labels), "label", "l", "only sandboxes with this label")
	return command
}

func (a *app) topCommand() *cobra.Command {
	return &cobra.Command{
		Use: "top [SANDBOX...]", Short: "Show what running sandboxes use now", ValidArgsFunction: a.completeSandbox,
		RunE: action(func(ctx context.Context, ids []string) error {
			named := len(ids) > 0
			if !named {
				running, err := a.client.List(ctx, ramet.Running)
				if err != nil {
					return err
				}
				for _, sandbox := range running {
					ids = append(ids, sandbox.ID)
				}
			}
			for _, id := range ids { // The second measurement then covers the last second.
				if _, err := a.client.Sandbox(id).Metrics(ctx); err != nil && named {
					return err
				}
			}
			time.Sleep(time.Second)
			all, rows := make(map[string]ramet.Metrics), [][]any{{"SANDBOX", "CPUS", "MEMORY", "DISK", "FILES", "SENT", "RECEIVED"}}
			for _, id := range ids {
				m, err := a.client.Sandbox(id).Metrics(ctx)
				if ramet.Is(err, ramet.NotFound) || ramet.Is(err, ramet.SandboxPaused) || ramet.Is(err, ramet.SandboxEnded) {
					continue
				} else if err != nil {
					return err
				}
				all[id], rows = m, append(rows, []any{
					id, fmt.Sprintf("%.2f/%d", m.BusyCPUs, m.CPUs), fmt.Sprintf("%d/%d MiB", m.MemoryBytes>>20, m.MemoryMiB), fmt.Sprintf("%d/%d MiB", m.DiskBytes>>20, m.DiskMiB),
					m.Files, mebibytes(m.SentBytes), mebibytes(m.ReceivedBytes),
				})
			}
			return a.print(all, rows...)
		}),
	}
}
