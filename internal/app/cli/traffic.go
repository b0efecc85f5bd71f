package cli

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	ramet "ramet/sdk/go"
)

func trafficCommand(a *app) *cobra.Command {
	var onlyRefused bool
	command := &cobra.Command{
		Use:               "traffic SANDBOX",
		Short:             "List a sandbox's connections, look-ups and refusals",
		Args:              arguments(1, 1),
		ValidArgsFunction: a.completeSandbox,
		RunE: action(func(ctx context.Context, args []string) error {
			entries, err := a.client.Sandbox(args[0]).Traffic(ctx)
			if err != nil {
				return err
			}
			if onlyRefused {
				entries = slices.DeleteFunc(entries, func(e ramet.Traffic) bool { return e.Outcome != "refused" })
			}
			return a.print(entries, rowsOfTraffic(entries)...)
		}),
	}
	command.Flags().BoolVar(&onlyRefused, "refused", false, "list only what the policy refused")
	return command
}

func rowsOfTraffic(entries []ramet.Traffic) [][]any {
	rows := [][]any{{"LAST", "PROTOCOL", "NAME", "ADDRESS", "COUNT", "SENT", "RECEIVED", "OUTCOME"}}
	for _, e := range entries {
		address := e.Address
		if e.Port != 0 {
			address += fmt.Sprint(":", e.Port)
		}
		outcome := e.Outcome
		if e.Reason != "" {
			outcome += ": " + e.Reason
		}
		rows = append(rows, []any{localTime(e.LastAt), e.Protocol, e.Name, address, e.Count, e.SentBytes, e.ReceivedBytes, outcome})
	}
	return rows
}
