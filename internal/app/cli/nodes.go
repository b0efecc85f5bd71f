package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	ramet "ramet/sdk/go"
)

func (a *app) nodeCommand() *cobra.Command {
	command := &cobra.Command{Use: "node", Short: "See and drain a fleet's nodes"}
	add := subcommands(command)
	add("ls", "List them, with what each has and holds", 0, func(ctx context.Context, _ []string) error {
		nodes, err := a.client.Nodes(ctx)
		if err != nil {
			return err
		}
		rows := [][]any{{"NODE", "STATE", "SANDBOXES", "FREE CPUS", "FREE MEMORY", "FREE DISK", "FREE GPUS", "ISOLATION", "HOLDS"}}
		for _, n := range nodes {
			rows = append(rows, []any{
				n.Name, n.State, n.Sandboxes, fmt.Sprintf("%.1f of %d", max(0, float64(n.CPUs)-n.BusyCPUs), n.CPUs),
				fmt.Sprintf("%d of %d MiB", n.FreeMemoryMiB, n.MemoryMiB), fmt.Sprintf("%d GiB", n.FreeDiskMiB>>10), fmt.Sprint(n.FreeGPUs, " of ", n.GPUs),
				strings.Join(n.Isolations, ","), holdingsOf(n),
			})
		}
		return a.print(nodes, rows...)
	})
	add("drain NODE", "Have it take no more sandboxes, and move those that it has, with their memory", 1, func(ctx context.Context, args []string) error {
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
			err = fmt.Errorf("node %s is not empty", args[0])
		}
		return errors.Join(a.print(drained, rows...), err)
	})
	add("undrain NODE", "Have it take sandboxes again", 1, func(ctx context.Context, args []string) error { return a.client.UndrainNode(ctx, args[0]) })
	var force bool
	add("rm NODE", "Forget one that is lost", 1, func(ctx context.Context, args []string) error { return a.client.RemoveNode(ctx, args[0], force) }).
		Flags().BoolVar(&force, "force", false, "also give up the volumes that only it has")
	command.AddCommand(a.importCommand())
	return command
}

func holdingsOf(n ramet.Node) string {
	const most = 4
	held := slices.Clone(n.Templates[:min(len(n.Templates), most)])
	for _, more := range []struct {
		count int
		what  string
	}{{len(n.Templates) - most, "more templates"}, {n.Images, "images"}, {n.Snapshots, "snapshots"}, {len(n.Volumes), "projects' volumes"}} {
		if more.count > 0 {
			held = append(held, fmt.Sprint(more.what, ": ", more.count))
		}
	}
	return strings.Join(held, ", ")
}
