package cli

import (
	"cmp"
	"context"
	"strings"

	"github.com/spf13/cobra"
)

func webhookCommand(a *app) *cobra.Command {
	command := &cobra.Command{Use: "webhook", Short: "Have events sent to a URL, signed as Standard Webhooks"}
	add := subcommands(command)
	var types []string
	create := add("add URL", "Add a webhook, and print its secret, which is shown only now", 1, func(ctx context.Context, args []string) error {
		webhook, err := a.client.CreateWebhook(ctx, args[0], types...)
		if err != nil {
			return err
		}
		return a.print(webhook, []any{"id", webhook.ID}, []any{"secret", webhook.Secret})
	})
	create.Flags().StringSliceVar(&types, "type", nil, "send only events of these `types`, such as sandbox.ended")

	add("ls", "List the webhooks, and how many events each has not accepted", 0, func(ctx context.Context, _ []string) error {
		webhooks, err := a.client.Webhooks(ctx)
		if err != nil {
			return err
		}
		rows := [][]any{{"ID", "URL", "TYPES", "PENDING", "GIVEN UP", "LAST ERROR"}}
		for _, w := range webhooks {
			rows = append(rows, []any{w.ID, w.URL, cmp.Or(strings.Join(w.Types, ","), "all"), w.Pending, w.GivenUp, w.LastError})
		}
		return a.print(webhooks, rows...)
	})
	add("retry WEBHOOK", "Send a webhook's pending and abandoned events now", 1, func(ctx context.Context, args []string) error {
		return a.client.RetryWebhook(ctx, args[0])
	})
	add("rm WEBHOOK", "Delete a webhook", 1, func(ctx context.Context, args []string) error {
		return a.client.DeleteWebhook(ctx, args[0])
	})
	return command
}
