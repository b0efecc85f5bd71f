package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	ramet "ramet/sdk/go"
)

// addDiskFlags adds the flags that df and prune share.
func addDiskFlags(command *cobra.Command, options *ramet.DiskOptions) {
	command.Flags().StringVar(&options.Node, "node", "", "one node of a fleet (default all)")
	command.Flags().StringVar(&options.Project, "project", "", "one project (default the key's own, or with an admin key the whole server)")
	command.Flags().IntVar(&options.Limit, "limit", 20, "how many of the largest images and runtimes to list")
}

func dfCommand(a *app) *cobra.Command {
	var options ramet.DiskOptions
	command := &cobra.Command{
		Use:   "df",
		Short: "Show what takes the server's disk, and how much of it ramet prune would free",
		Args:  arguments(0, 0),
		RunE: action(func(ctx context.Context, _ []string) error {
			reports, err := a.client.DiskUsage(ctx, options)
			return errors.Join(printNodes(a, reports, diskUsageRows), err)
		}),
	}
	addDiskFlags(command, &options)
	return command
}

func pruneCommand(a *app) *cobra.Command {
	var options ramet.PruneOptions
	command := &cobra.Command{
		Use:   "prune",
		Short: "Free the images, build caches and runtimes that nothing needs",
		Long: "Free the images, build caches and runtimes that no template, snapshot, sandbox, pull or build needs.\n\n" +
			"A pulled image stays listed, and its next use fetches the same digest again.",
		Args: arguments(0, 0),
		RunE: action(func(ctx context.Context, _ []string) error {
			results, err := a.client.Prune(ctx, options)
			return errors.Join(printNodes(a, results, prunedRows), err)
		}),
	}
	addDiskFlags(command, &options.DiskOptions)
	command.Flags().BoolVar(&options.DryRun, "dry-run", false, "only say what would be freed")
	command.Flags().DurationVar(&options.UnusedFor, "unused-for", 0, "spare the images and build steps that have been used within this time")
	return command
}

// printNodes prints each node's answer, and nothing if no node has answered.
func printNodes[Answer any](a *app, answers []Answer, rowsOf func(Answer) [][]any) error {
	if len(answers) == 0 {
		return nil
	}
	var rows [][]any
	for i, answer := range answers {
		if i > 0 {
			rows = append(rows, nil)
		}
		rows = append(rows, rowsOf(answer)...)
	}
	return a.print(answers, rows...)
}

func nodeHeading(node string) [][]any {
	if node == "" {
		return nil
	}
	return [][]any{{"Node " + node + ":"}}
}

func diskUsageRows(report ramet.DiskUsage) [][]any {
	rows := append(nodeHeading(report.Node), []any{"KIND", "COUNT", "SIZE", "RECLAIMABLE"})
	for _, total := range report.Totals {
		rows = append(rows, []any{kindInWords(total.Kind), countOrDash(total.Count), mebibytes(total.SizeBytes), mebibytes(total.ReclaimableBytes)})
	}
	rows = append(rows, []any{"total", "", mebibytes(report.SizeBytes), mebibytes(report.ReclaimableBytes)})
	if report.RunningBytes > 0 {
		rows = append(rows, []any{"Running sandboxes have written " + mebibytes(report.RunningBytes) + " more, which du does not see."})
	}
	if len(report.Items) == 0 {
		return rows
	}
	rows = append(rows, nil, []any{"NAME", "KIND", "OWN", "SHARED", "NEEDED"})
	for _, item := range report.Items {
		rows = append(rows, append(diskItemCells(item, report.OfNode), !item.Reclaimable))
	}
	return appendMoreItems(rows, report.MoreItems)
}

func prunedRows(pruned ramet.Pruned) [][]any {
	rows := nodeHeading(pruned.Node)
	if len(pruned.Items) > 0 {
		rows = append(rows, []any{"NAME", "KIND", "OWN", "SHARED"})
		for _, item := range pruned.Items {
			rows = append(rows, diskItemCells(item, pruned.OfNode))
		}
		rows = append(appendMoreItems(rows, pruned.MoreItems), nil)
	}
	if len(pruned.Freed) > 0 {
		rows = append(rows, []any{"KIND", "COUNT", "SIZE"})
	}
	for _, freed := range pruned.Freed {
		rows = append(rows, []any{kindInWords(freed.Kind), countOrDash(freed.Count), mebibytes(freed.SizeBytes)})
	}
	if pruned.DryRun {
		return append(rows, []any{"Would free " + mebibytes(pruned.FreedBytes) + "."})
	}
	return append(rows, []any{"Freed " + mebibytes(pruned.FreedBytes) + "."})
}

func diskItemCells(item ramet.DiskItem, of ramet.OfNode) []any {
	name := strings.Join(item.Names, ", ")
	if name == "" {
		name = fmt.Sprintf("%.29s", item.ID)
	}
	if item.Project != of.Project {
		name += " (" + item.Project + ")"
	}
	return []any{name, kindInWords(item.Kind), mebibytes(item.OwnBytes), mebibytes(item.SharedBytes)}
}

func appendMoreItems(rows [][]any, more int) [][]any {
	if more == 0 {
		return rows
	}
	return append(rows, []any{fmt.Sprintf("There are %d more; a higher --limit lists them.", more)})
}

func kindInWords(kind string) string {
	return strings.NewReplacer("built_in", "built-in", "_", " ").Replace(kind)
}

func countOrDash(count int) any {
	if count == 0 {
		return "-"
	}
	return count
}
