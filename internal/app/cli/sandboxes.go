package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	ramet "ramet/sdk/go"
)

// status says what will happen to a sandbox next, or why it does not run.
func status(s *ramet.Sandbox) string {
	left := time.Until(s.ExpiresAt).Round(time.Second).String()
	var text string
	switch {
	case s.StateLost:
		return "lost work, and waits for a resume; " + s.Notice
	case s.Archived:
		text = "archived"
	case s.State != ramet.Running:
		return cmp.Or(s.EndDetail, s.Notice)
	case s.ExpiresAt.IsZero():
		text = "no deadline"
	case s.Persistent:
		text = "pauses in " + left
	default:
		text = "ends in " + left
	}
	if s.Notice == "" {
		return text
	}
	return text + "; " + s.Notice
}

// list returns the sandboxes in some states. With an error for which ramet.IsIncomplete is true, it also returns what it has found.
func (a *app) list(ctx context.Context, filter ramet.Filter, states ...ramet.State) ([]*ramet.Sandbox, error) {
	all := []*ramet.Sandbox{}
	var incomplete error
	for _, state := range states {
		filter.State = state
		found, err := a.client.Find(ctx, filter)
		if err != nil && !ramet.IsIncomplete(err) {
			return nil, err
		}
		if incomplete == nil {
			incomplete = err
		}
		all = append(all, found...)
	}
	return all, incomplete
}

func idsOf(sandboxes []*ramet.Sandbox) []string {
	var ids []string
	for _, sandbox := range sandboxes {
		ids = append(ids, sandbox.ID)
	}
	return ids
}

func listCommand(a *app) *cobra.Command {
	var all bool
	var filter ramet.Filter
	command := &cobra.Command{
		Use:   "ls",
		Short: "List the running and paused sandboxes",
		Args:  arguments(0, 0),
		RunE: action(func(ctx context.Context, _ []string) error {
			states := []ramet.State{ramet.Running, ramet.Paused}
			if all {
				states = []ramet.State{ramet.AnyState}
			}
			sandboxes, err := a.list(ctx, filter, states...)
			if err != nil && !ramet.IsIncomplete(err) {
				return err
			}
			printErr := a.print(sandboxes, rowsOfSandboxes(sandboxes)...)
			return errors.Join(printErr, err)
		}),
	}
	command.Flags().BoolVarP(&all, "all", "a", false, "also list the sandboxes that ended in the last day, and why they did")
	command.Flags().VarP((*labelsValue)(&filter.Labels), "label", "l", "list only the sandboxes with this label")
	command.Flags().StringVar(&filter.Template, "template", "", "list only the sandboxes of this template or image")
	command.Flags().StringVar(&filter.Group, "group", "", "list only the sandboxes of this group")
	return command
}

func rowsOfSandboxes(sandboxes []*ramet.Sandbox) [][]any {
	rows := [][]any{{"ID", "NAME", "STATE", "TEMPLATE", "CPUS", "MEMORY", "AGE", "STATUS"}}
	for _, s := range sandboxes {
		memory := fmt.Sprint(s.MemoryMiB, " MiB")
		rows = append(rows, []any{s.ID, cmp.Or(s.Name, "-"), s.State, cmp.Or(s.Template, s.Image), s.CPUs, memory, age(s.CreatedAt), status(s)})
	}
	return rows
}

func (a *app) printSandbox(s *ramet.Sandbox, err error) error {
	if err != nil {
		return err
	}
	return a.print(s,
		[]any{"id", s.ID},
		[]any{"name", cmp.Or(s.Name, "-")},
		[]any{"state", s.State},
		[]any{"status", status(s)},
		[]any{"template", cmp.Or(s.Template, s.Image)},
		[]any{"isolation", s.Isolation},
		[]any{"cpus", s.CPUs},
		[]any{"memory", fmt.Sprint(s.MemoryMiB, " MiB")},
		[]any{"disk", fmt.Sprint(s.DiskMiB, " MiB")},
		[]any{"processes", fmt.Sprint("at most ", s.MaxProcesses)},
		[]any{"labels", (*labelsValue)(&s.Labels)},
		[]any{"mounts", (*mountsValue)(&s.Mounts)},
		[]any{"created", localTime(s.CreatedAt)},
		[]any{"saved", ageOfSave(s)},
	)
}

func ageOfSave(s *ramet.Sandbox) string {
	if s.SavedAt.IsZero() {
		return "-"
	}
	return age(s.SavedAt).String() + " ago"
}

func infoCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:               "info SANDBOX",
		Short:             "Describe a sandbox",
		Args:              arguments(1, 1),
		ValidArgsFunction: a.completeSandbox,
		RunE: action(func(ctx context.Context, args []string) error {
			return a.printSandbox(a.client.Get(ctx, args[0]))
		}),
	}
}

func resizeCommand(a *app) *cobra.Command {
	var size ramet.Size
	command := &cobra.Command{
		Use:               "resize SANDBOX",
		Short:             "Change a sandbox's CPUs, memory or disk while its programs keep running",
		Args:              arguments(1, 1),
		ValidArgsFunction: a.completeSandbox,
		RunE: action(func(ctx context.Context, args []string) error {
			return a.printSandbox(a.client.Sandbox(args[0]).Resize(ctx, size))
		}),
	}
	command.Flags().IntVar(&size.CPUs, "cpus", 0, "the number of CPUs")
	command.Flags().IntVar(&size.MemoryMiB, "memory-mib", 0, "the size of the memory; it can shrink only while the sandbox runs, and not below what is in use")
	command.Flags().IntVar(&size.DiskMiB, "disk-mib", 0, "the size of the disk, which can only grow")
	command.MarkFlagsOneRequired("cpus", "memory-mib", "disk-mib")
	return command
}

func removeCommand(a *app) *cobra.Command {
	var all bool
	command := &cobra.Command{
		Use:               "rm SANDBOX...",
		Short:             "Delete sandboxes",
		ValidArgsFunction: a.completeSandbox,
		RunE: action(func(ctx context.Context, ids []string) error {
			if all == (len(ids) > 0) {
				return errors.New("name the sandboxes, or pass --all")
			}
			if all {
				running, err := a.client.List(ctx, ramet.Running)
				if err != nil {
					return err
				}
				ids = idsOf(running)
			}
			var failures []error
			for _, id := range ids {
				err := a.client.Sandbox(id).Delete(ctx)
				if all && ramet.Is(err, ramet.NotFound) {
					continue // The sandbox has gone since it was listed.
				}
				failures = append(failures, err)
			}
			return errors.Join(failures...)
		}),
	}
	command.Flags().BoolVar(&all, "all", false, "delete all of the project's running sandboxes; paused ones stay")
	return command
}
