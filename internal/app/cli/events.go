package cli

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	ramet "ramet/sdk/go"
)

func (a *app) printEvent(e ramet.Event) error {
	subject := cmp.Or(e.Data.SnapshotID, e.Data.SandboxID)
	line := fmt.Sprintf("%s  %-17s  %s  %s", localTime(e.Timestamp), e.Type, subject, e.Data.Reason)
	if e.Data.Detail != "" {
		line += ": " + e.Data.Detail
	}
	return a.printLine(e, line)
}

func eventsCommand(a *app) *cobra.Command {
	var filter ramet.EventFilter
	var follow bool
	command := &cobra.Command{
		Use:               "events [SANDBOX]",
		Short:             "Print what has happened to sandboxes and snapshots, and why",
		Args:              arguments(0, 1),
		ValidArgsFunction: a.completeSandbox,
		RunE: action(func(ctx context.Context, args []string) error {
			filter.Sandbox = argumentOr(args, 0, "")
			if follow {
				return a.followEvents(ctx, filter)
			}
			return a.listEvents(ctx, filter)
		}),
	}
	command.Flags().BoolVarP(&follow, "follow", "f", false, "print new events as they come")
	command.Flags().StringSliceVar(&filter.Types, "type", nil, "print only events of these `types`, such as sandbox.ended")
	command.Flags().StringVar(&filter.After, "after", "", "begin after the event with this `id`")
	return command
}

func (a *app) listEvents(ctx context.Context, filter ramet.EventFilter) error {
	events, err := a.client.Events(ctx, filter)
	if err != nil {
		return err
	}
	for _, event := range events {
		if err := a.printEvent(event); err != nil {
			return err
		}
	}
	return nil
}

func (a *app) followEvents(ctx context.Context, filter ramet.EventFilter) error {
	stream, err := a.client.FollowEvents(ctx, filter)
	if err != nil {
		return err
	}
	defer stream.Close()
	for {
		event, err := stream.Next()
		if err != nil {
			return unlessInterrupted(ctx, err)
		}
		if err := a.printEvent(event); err != nil {
			return unlessInterrupted(ctx, err)
		}
	}
}
