package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	ramet "ramet/sdk/go"
)

func topCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:               "top [SANDBOX...]",
		Short:             "Show what running sandboxes use now",
		ValidArgsFunction: a.completeSandbox,
		RunE:              action(a.top),
	}
}

func (a *app) top(ctx context.Context, ids []string) error {
	named := len(ids) > 0
	if !named {
		running, err := a.client.List(ctx, ramet.Running)
		if err != nil {
			return err
		}
		ids = idsOf(running)
	}
	// This first measurement makes the next one cover only the last second.
	for _, id := range ids {
		_, err := a.client.Sandbox(id).Metrics(ctx)
		if err != nil && named {
			return err
		}
	}
	time.Sleep(time.Second)

	all := make(map[string]ramet.Metrics)
	rows := [][]any{{"SANDBOX", "CPUS", "MEMORY", "DISK", "FILES", "SENT", "RECEIVED"}}
	for _, id := range ids {
		m, err := a.client.Sandbox(id).Metrics(ctx)
		if ramet.Is(err, ramet.NotFound) || ramet.Is(err, ramet.SandboxPaused) || ramet.Is(err, ramet.SandboxEnded) {
			continue
		}
		if err != nil {
			return err
		}
		all[id] = m
		rows = append(rows, []any{
			id,
			fmt.Sprintf("%.2f/%d", m.BusyCPUs, m.CPUs),
			fmt.Sprintf("%d/%d MiB", m.MemoryBytes>>20, m.MemoryMiB),
			fmt.Sprintf("%d/%d MiB", m.DiskBytes>>20, m.DiskMiB),
			m.Files,
			mebibytes(m.SentBytes),
			mebibytes(m.ReceivedBytes),
		})
	}
	return a.print(all, rows...)
}
