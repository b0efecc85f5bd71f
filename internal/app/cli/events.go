package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	ramet "ramet/sdk/go"
)

func (a *app) printEvent(e ramet.Event) error {
	if a.json {
		return json.NewEncoder(os.Stdout).Encode(e)
	}
	line := fmt.Sprintf("%s  %-17s  %s  %s", e.Timestamp.Local().Format(time.DateTime), e.Type, cmp.Or(e.Data.SnapshotID, e.Data.SandboxID), e.Data.Reason)
	if e.Data.Detail != "" {
		line += ": " + e.Data.Detail
	}
	return a.print(nil, []any{line})
}

func (a *app) eventsCommand() *cobra.Command {
	var filter ramet.EventFilter
	var follow bool
	command := &cobra.Command{
		Use: "events [SANDBOX]", Short: "Print what has happened to sandboxes and snapshots, and why", Args: arguments(0, 1), ValidArgsFunction: a.completeSandbox,
		RunE: action(func(ctx context.Context, args []string) error {
			if filter.Sandbox = append(args, "")[0]; follow {
				return a.followEvents(ctx, filter)
			}
			events, err := a.client.Events(ctx, filter)
			for i := 0; err == nil && i < len(events); i++ {
				err = a.printEvent(events[i])
			}
			return err
		}),
	}
	command.Flags().BoolVarP(&follow, "follow", "f", false, "print new ones as they come")
	command.Flags().StringSliceVar(&filter.Types, "type", nil, "only these `types`, such as sandbox.ended")
	command.Flags().StringVar(&filter.After, "after", "", "begin after the event with this `id`")
	return command
}

func (a *app) followEvents(ctx context.Context, filter ramet.EventFilter) error {
	stream, err := a.client.FollowEvents(ctx, filter)
	if err != nil {
		return err
	}
	defer stream.Close()
	for err == nil {
		var event ramet.Event
		if event, err = stream.Next(); err == nil {
			err = a.printEvent(event)
		}
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func (a *app) webhookCommand() *cobra.Command {
	command := &cobra.Command{Use: "webhook", Short: "Have events sent to a URL, signed as Standard Webhooks"}
	add := subcommands(command)
	var types []string
	add("add URL", "Add a webhook, and print its secret, which is shown only now", 1, func(ctx context.Context, args []string) error {
		webhook, err := a.client.CreateWebhook(ctx, args[0], types...)
		if err != nil {
			return err
		}
		return a.print(webhook, []any{"id", webhook.ID}, []any{"secret", webhook.Secret})
	}).Flags().StringSliceVar(&types, "type", nil, "only these `types`, such as sandbox.ended")
	add("ls", "List the webhooks, and what they have not taken", 0, func(ctx context.Context, _ []string) error {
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
	add("retry WEBHOOK", "Send now all that is pending or was given up", 1, func(ctx context.Context, args []string) error { return a.client.RetryWebhook(ctx, args[0]) })
	add("rm WEBHOOK", "Delete a webhook", 1, func(ctx context.Context, args []string) error { return a.client.DeleteWebhook(ctx, args[0]) })
	return command
}
