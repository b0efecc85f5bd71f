package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	ramet "ramet/sdk/go"
)

func groupCommand(a *app) *cobra.Command {
	command := &cobra.Command{Use: "group", Short: "Keep sandboxes alive only while a lease is renewed"}
	add := subcommands(command)

	var lease time.Duration
	create := add("create", "Make a group, and print its id", 0, func(ctx context.Context, _ []string) error {
		return a.printGroup(a.client.CreateGroup(ctx, lease))
	})
	create.Flags().DurationVar(&lease, "lease", 0, "how long the group lives after each renewal (default 1m)")

	add("renew GROUP", "Start a group's lease anew", 1, func(ctx context.Context, args []string) error {
		return a.printGroup(a.client.RenewGroup(ctx, args[0]))
	})
	add("hold GROUP", "Renew a group's lease until this program is ended", 1, func(ctx context.Context, args []string) error {
		return unlessInterrupted(ctx, a.client.HoldGroup(ctx, args[0]))
	})
	add("rm GROUP", "Delete a group with all its sandboxes", 1, func(ctx context.Context, args []string) error {
		return a.client.DeleteGroup(ctx, args[0])
	})
	add("ls", "List the groups", 0, a.listGroups)
	return command
}

func (a *app) printGroup(group ramet.Group, err error) error {
	if err != nil {
		return err
	}
	return a.print(group, []any{group.ID})
}

func (a *app) listGroups(ctx context.Context, _ []string) error {
	groups, err := a.client.ListGroups(ctx)
	if err != nil {
		return err
	}
	rows := [][]any{{"ID", "LEASE", "LEFT"}}
	for _, g := range groups {
		rows = append(rows, []any{g.ID, time.Duration(g.LeaseMS) * time.Millisecond, time.Until(g.ExpiresAt).Round(time.Second)})
	}
	return a.print(groups, rows...)
}
