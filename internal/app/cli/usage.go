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

const projectHelp = "another project, or '*' for all projects; this needs an admin key"

func usageCommand(a *app) *cobra.Command {
	var query ramet.UsageQuery
	command := &cobra.Command{
		Use:               "usage [SANDBOX]",
		Short:             "Add up CPU time, memory, disk and traffic, and their cost",
		Args:              arguments(0, 1),
		ValidArgsFunction: a.completeSandbox,
		RunE: action(func(ctx context.Context, args []string) error {
			query.Sandbox = argumentOr(args, 0, "")
			report, err := a.client.Usage(ctx, query)
			if err != nil {
				return err
			}
			rows := [][]any{{strings.ToUpper(query.By), "RUNNING", "CPU", "MEMORY GiB-h", "DISK GiB-h", "ARCHIVE GiB-h", "SENT", "RECEIVED", report.Currency}}
			for _, r := range report.Rows {
				cost := ""
				if report.Currency != "" {
					cost = fmt.Sprintf("%.4f", r.Cost)
				}
				rows = append(rows, []any{
					strings.TrimSpace(cmp.Or(r.Key, "-") + " " + r.Name),
					inTenthsOfSeconds(r.RunningSeconds),
					inTenthsOfSeconds(r.CPUSeconds),
					inHours(r.MemoryGiBSeconds),
					inHours(r.DiskGiBSeconds),
					inHours(r.ArchiveGiBSeconds),
					mebibytes(r.SentBytes),
					mebibytes(r.ReceivedBytes),
					cost,
				})
			}
			return a.print(report, rows...)
		}),
	}
	command.Flags().StringVar(&query.By, "by", "project", "print one row for each sandbox, day, project or label:NAME")
	command.Flags().StringVar(&query.From, "from", "", "the first `day`, in UTC, such as 2026-01-31")
	command.Flags().StringVar(&query.To, "to", "", "the last `day`")
	command.Flags().StringVar(&query.Project, "project", "", projectHelp)
	command.Flags().VarP((*labelsValue)(&query.Labels), "label", "l", "count only the sandboxes with this label")
	return command
}

func inHours(seconds float64) string { return fmt.Sprintf("%.3f", seconds/3600) }

func inTenthsOfSeconds(seconds float64) time.Duration {
	return time.Duration(seconds*10) * time.Second / 10
}
