package cli

import (
	"context"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	ramet "ramet/sdk/go"
)

func templateCommand(a *app) *cobra.Command {
	command := &cobra.Command{Use: "template", Short: "Build and manage the project's templates"}
	command.AddCommand(buildCommand(a), commitCommand(a), buildsCommand(a), buildLogCommand(a))
	add := subcommands(command)
	add("ls", "List the project's own templates", 0, a.listTemplates)
	add("tag NAME NEW", "Give a template another name or tag", 2, func(ctx context.Context, args []string) error {
		return a.printTemplate(a.client.TagTemplate(ctx, args[0], args[1]))
	})
	add("pool NAME SIZE", "Keep some of a template's sandboxes ready", 2, func(ctx context.Context, args []string) error {
		size, err := strconv.Atoi(args[1])
		if err != nil {
			return fmt.Errorf("%q is not a number", args[1])
		}
		return a.printTemplate(a.client.SetPool(ctx, args[0], size))
	})
	add("rm NAME", "Delete one tag of a template", 1, func(ctx context.Context, args []string) error {
		return a.client.DeleteTemplate(ctx, args[0])
	})
	return command
}

func (a *app) printTemplate(template ramet.Template, err error) error {
	if err != nil {
		return err
	}
	return a.print(template, []any{template.Name})
}

func (a *app) listTemplates(ctx context.Context, _ []string) error {
	templates, err := a.client.Templates(ctx)
	if err != nil {
		return err
	}
	rows := [][]any{{"NAME", "SIZE", "POOL", "BUILT", "STARTS"}}
	for _, t := range templates {
		rows = append(rows, []any{t.Name, mebibytes(t.SizeBytes), t.Pool, localTime(t.BuiltAt), fmt.Sprintf("%.60s", t.Start.Command)})
	}
	return a.print(templates, rows...)
}
