package cli

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"

	ramet "ramet/sdk/go"
)

func (a *app) auditCommand() *cobra.Command {
	var query ramet.AuditQuery
	var most int
	command := &cobra.Command{
		Use: "audit [ID|PATH]", Short: "List who has asked for what, newest first", Args: arguments(0, 1),
		RunE: action(func(ctx context.Context, args []string) error {
			query.About = append(args, "")[0]
			all, rows := []ramet.AuditEntry{}, [][]any{{"TIME", "PROJECT", "ACTOR", "ADDRESS", "OPERATION", "OUTCOME", "TARGET"}}
			for more := true; more && len(all) < most; more = query.After != "" {
				query.Limit = min(most-len(all), 1000)
				page, next, err := a.client.Audit(ctx, query)
				if err != nil {
					return err
				}
				all, query.After = append(all, page...), next
			}
			for _, e := range all {
				if !strings.Contains(e.Target, e.Made) {
					e.Target += " -> " + e.Made
				}
				rows = append(rows, []any{e.At.Local().Format(time.DateTime), cmp.Or(e.Project, "-"), cmp.Or(e.Actor, "-"), e.Address, e.Operation, e.Outcome, e.Target})
			}
			return a.print(all, rows...)
		}),
	}
	command.Flags().StringVar(&query.Project, "project", "", projectHelp)
	command.Flags().StringVar(&query.Actor, "actor", "", "only the requests of the key with this `id`")
	command.Flags().IntVarP(&most, "count", "n", 100, "how many")
	return command
}
