package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	ramet "ramet/sdk/go"
)

func nodeCommand(a *app) *cobra.Command {
	command := &cobra.Command{Use: "node", Short: "See and drain a fleet's nodes"}
	add := subcommands(command)
	add("ls", "List the nodes, with the free resources of each and what it holds", 0, a.listNodes)
	add("drain NODE", "Stop placing sandboxes on a node, and move its sandboxes away with their memory", 1, a.drainNode)
	add("undrain NODE", "Let a node take sandboxes again", 1, func(ctx context.Context, args []string) error {
		return a.client.UndrainNode(ctx, args[0])
	})

	var force bool
	remove := add("rm NODE", "Forget a node that is lost", 1, func(ctx context.Context, args []string) error {
		return a.client.RemoveNode(ctx, args[0], force)
	})
	remove.Flags().BoolVar(&force, "force", false, "also give up the volumes that only this node has")

	command.AddCommand(importCommand(a))
	return command
}

func (a *app) listNodes(ctx context.Context, _ []string) error {
	nodes, err := a.client.Nodes(ctx)
	if err != nil {
		return err
	}
	rows := [][]any{{"NODE", "STATE", "SANDBOXES", "FREE CPUS", "FREE MEMORY", "FREE DISK", "FREE GPUS", "ISOLATION", "HOLDS"}}
	for _, n := range nodes {
		rows = append(rows, []any{
			n.Name,
			n.State,
			n.Sandboxes,
			fmt.Sprintf("%.1f of %d", max(0, float64(n.CPUs)-n.BusyCPUs), n.CPUs),
			fmt.Sprintf("%d of %d MiB", n.FreeMemoryMiB, n.MemoryMiB),
			fmt.Sprintf("%d GiB", n.FreeDiskMiB>>10),
			fmt.Sprintf("%d of %d", n.FreeGPUs, n.GPUs),
			strings.Join(n.Isolations, ","),
			describeInventory(n),
		})
	}
	return a.print(nodes, rows...)
}

// describeInventory names a node's first few templates, and counts the rest of what it holds.
func describeInventory(n ramet.Node) string {
	const maxNamed = 4
	items := slices.Clone(n.Templates[:min(len(n.Templates), maxNamed)])
	addCount := func(what string, count int) {
		if count > 0 {
			items = append(items, fmt.Sprintf("%s: %d", what, count))
		}
	}
	addCount("more templates", len(n.Templates)-maxNamed)
	addCount("images", n.Images)
	addCount("snapshots", n.Snapshots)
	addCount("projects' volumes", len(n.Volumes))
	return strings.Join(items, ", ")
}

func (a *app) drainNode(ctx context.Context, args []string) error {
	drained, err := a.client.DrainNode(ctx, args[0])
	if err != nil {
		return err
	}
	var rows [][]any
	for _, id := range slices.Sorted(maps.Keys(drained.Moved)) {
		rows = append(rows, []any{id, "moved to " + drained.Moved[id]})
	}
	for _, id := range slices.Sorted(maps.Keys(drained.Stayed)) {
		rows = append(rows, []any{id, "stayed: " + drained.Stayed[id]})
	}
	if err := a.print(drained, rows...); err != nil {
		return err
	}
	if len(drained.Stayed) > 0 {
		return fmt.Errorf("node %s is not empty", args[0])
	}
	return nil
}
