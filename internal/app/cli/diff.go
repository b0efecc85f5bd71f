package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	ramet "ramet/sdk/go"
)

const refHelp = "\n\nA state is SANDBOX, SANDBOX@STEP, snapshot:SNAPSHOT or template:. A pattern begins with / or **/, and\ntakes in all below a directory that it matches."

func parseRef(text string) (ramet.Ref, error) {
	if name, ok := strings.CutPrefix(text, "snapshot:"); ok && name != "" {
		return ramet.Ref{Snapshot: name}, nil
	} else if text == "template:" {
		return ramet.Ref{}, nil
	}
	name, step, atStep := strings.Cut(text, "@")
	number, err := strconv.Atoi(step)
	if name == "" || (atStep && err != nil) {
		return ramet.Ref{}, fmt.Errorf("%q is not template:, SANDBOX, SANDBOX@STEP or snapshot:SNAPSHOT", text)
	} else if atStep {
		return ramet.Ref{Sandbox: name, Step: &number}, nil
	}
	return ramet.Ref{Sandbox: name}, nil
}

func patternFlags(flags *pflag.FlagSet, paths, exclude *[]string) {
	flags.StringArrayVarP(paths, "path", "p", nil, "take only what matches this pattern; may be repeated")
	flags.StringArrayVarP(exclude, "exclude", "x", nil, "leave out what matches this pattern; may be repeated")
}

func (a *app) diffCommand() *cobra.Command {
	var options ramet.DiffOptions
	command := &cobra.Command{
		Use: "diff [FROM] TO", Short: "Compare the files of two sandboxes, steps or snapshots", Args: arguments(1, 2), ValidArgsFunction: a.completeSandbox,
		RunE: action(func(ctx context.Context, args []string) error {
			args = append([]string{"template:"}, args...)
			from, fromErr := parseRef(args[len(args)-2])
			to, toErr := parseRef(args[len(args)-1])
			if err := cmp.Or(fromErr, toErr); err != nil {
				return err
			}
			diff, err := a.client.Diff(ctx, from, to, options)
			if err != nil {
				return err
			}
			return a.printChanges(diff, diff.Changes, diff.Truncated)
		}),
	}
	command.Long = command.Short + ". FROM is by default the template." + refHelp
	patternFlags(command.Flags(), &options.Paths, &options.Exclude)
	command.Flags().BoolVar(&options.NoPatches, "no-patches", false, "list the paths only")
	return command
}

func (a *app) printChanges(whole any, changes []ramet.Change, truncated bool) error {
	if a.json {
		return a.print(whole)
	}
	// A pipe gets the exact patch, for patch -p1.
	onTerminal, out := term.IsTerminal(int(os.Stdout.Fd())), bufio.NewWriter(os.Stdout)
	for _, c := range changes {
		if onTerminal {
			c.Patch = printable(c.Patch, "\n\t")
		}
		_, _ = fmt.Fprintf(out, "%-7s %s\n%s", c.Kind, printable(c.Path+remarks(c), ""), c.Patch) // Flush reports it.
	}
	if truncated {
		fmt.Fprintln(os.Stderr, "ramet: there are more; narrow them with --path")
	}
	return out.Flush()
}

func remarks(c ramet.Change) string {
	var notes []string
	state := cmp.Or(c.New, c.Old)
	if c.Old != nil && c.New != nil {
		owner := func(s *ramet.FileState) string { return fmt.Sprintf("owner %d:%d", s.UID, s.GID) }
		for _, pair := range [][2]string{{c.Old.Type, c.New.Type}, {"mode " + c.Old.Mode, "mode " + c.New.Mode}, {owner(c.Old), owner(c.New)}} {
			if pair[0] != pair[1] {
				notes = append(notes, pair[0]+" to "+pair[1][strings.IndexByte(pair[1], ' ')+1:])
			}
		}
	}
	if c.Old != nil && c.New != nil && c.Old.Xattrs != c.New.Xattrs {
		notes = append(notes, "extended attributes")
	}
	if state.Type == "directory" && state.Target != "" {
		notes = append(notes, state.Target)
	}
	if c.NoPatch != "" {
		notes = append(notes, fmt.Sprintf("%s, %d bytes", strings.ReplaceAll(c.NoPatch, "_", " "), state.Size))
	}
	suffix := map[string]string{"directory": "/", "symlink": " -> " + state.Target}[state.Type]
	if notes == nil {
		return suffix
	}
	return suffix + " (" + strings.Join(notes, "; ") + ")"
}

func (a *app) mergeCommand() *cobra.Command {
	var options ramet.MergeOptions
	var base string
	command := &cobra.Command{
		Use: "merge FROM SANDBOX", Short: "Bring a fork's changes to files into another sandbox", Args: arguments(2, 2), ValidArgsFunction: a.completeSandbox,
		RunE: action(func(ctx context.Context, args []string) error {
			from, err := parseRef(args[0])
			if err == nil && base != "" {
				options.Base = new(ramet.Ref)
				*options.Base, err = parseRef(base)
			}
			if err != nil {
				return err
			}
			merge, err := a.client.Sandbox(args[1]).Merge(ctx, from, options)
			if err != nil {
				return err
			}
			if len(merge.Conflicts) == 0 {
				return a.printChanges(merge, merge.Changes, merge.Truncated)
			}
			var rows [][]any
			for _, conflict := range merge.Conflicts {
				rows = append(rows, []any{"conflict", conflict.Path, conflict.Reason})
			}
			return cmp.Or(a.print(merge, rows...), errors.New("there are conflicts, so nothing was changed"))
		}),
	}
	command.Long = command.Short + ". With a conflict, nothing is changed." + refHelp
	patternFlags(command.Flags(), &options.Paths, &options.Exclude)
	command.Flags().StringVar(&base, "base", "", "the state that both come from (default where they parted)")
	command.Flags().BoolVar(&options.DryRun, "dry-run", false, "only say what would change")
	return command
}
