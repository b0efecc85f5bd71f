package cli

import (
	"cmp"
	"context"
	"strings"

	"github.com/spf13/cobra"

	ramet "ramet/sdk/go"
)

func auditCommand(a *app) *cobra.Command {
	var query ramet.AuditQuery
	var count int
	command := &cobra.Command{
		Use:   "audit [ID|PATH]",
		Short: "List who has asked for what, newest first",
		Args:  arguments(0, 1),
		RunE: action(func(ctx context.Context, args []string) error {
			query.About = argumentOr(args, 0, "")
			entries, err := a.readAudit(ctx, query, count)
			if err != nil {
				return err
			}
			return a.print(entries, rowsOfAudit(entries)...)
		}),
	}
	command.Flags().StringVar(&query.Project, "project", "", projectHelp)
	command.Flags().StringVar(&query.Actor, "actor", "", "list only the requests of the key with this `id`")
	command.Flags().IntVarP(&count, "count", "n", 100, "how many entries to list")
	return command
}

// readAudit reads pages until it has count entries, or the log has no more.
func (a *app) readAudit(ctx context.Context, query ramet.AuditQuery, count int) ([]ramet.AuditEntry, error) {
	const maxPage = 1000
	entries := []ramet.AuditEntry{}
	for len(entries) < count {
		query.Limit = min(count-len(entries), maxPage)
		page, next, err := a.client.Audit(ctx, query)
		if err != nil {
			return nil, err
		}
		entries = append(entries, page...)
		if next == "" {
			break
		}
		query.After = next
	}
	return entries, nil
}

func rowsOfAudit(entries []ramet.AuditEntry) [][]any {
	rows := [][]any{{"TIME", "PROJECT", "ACTOR", "ADDRESS", "OPERATION", "OUTCOME", "TARGET"}}
	for _, e := range entries {
		target := e.Target
		if !strings.Contains(target, e.Made) {
			target += " -> " + e.Made
		}
		rows = append(rows, []any{localTime(e.At), cmp.Or(e.Project, "-"), cmp.Or(e.Actor, "-"), e.Address, e.Operation, e.Outcome, target})
	}
	return rows
}
