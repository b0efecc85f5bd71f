package cli

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	ramet "ramet/sdk/go"
)

func diffCommand(a *app) *cobra.Command {
	var options ramet.DiffOptions
	command := &cobra.Command{
		Use:               "diff [FROM] TO",
		Short:             "Compare the files of two sandboxes, steps or snapshots",
		Args:              arguments(1, 2),
		ValidArgsFunction: a.completeSandbox,
		RunE: action(func(ctx context.Context, args []string) error {
			if len(args) == 1 {
				args = []string{"template:", args[0]}
			}
			from, err := parseRef(args[0])
			if err != nil {
				return err
			}
			to, err := parseRef(args[1])
			if err != nil {
				return err
			}
			diff, err := a.client.Diff(ctx, from, to, options)
			if err != nil {
				return err
			}
			return a.printDiff(diff)
		}),
	}
	command.Long = command.Short + ". FROM is by default the template." + refHelp
	patternFlags(command.Flags(), &options.Paths, &options.Exclude)
	command.Flags().BoolVar(&options.NoPatches, "no-patches", false, "list the paths only")
	return command
}

func (a *app) printDiff(diff ramet.Diff) error {
	if a.json {
		return a.print(diff)
	}
	// A pipe gets the exact patch, so that patch -p1 can apply it.
	onTerminal := term.IsTerminal(int(os.Stdout.Fd()))
	out := bufio.NewWriter(os.Stdout)
	for _, change := range diff.Changes {
		patch := change.Patch
		if onTerminal {
			patch = printable(patch, "\n\t")
		}
		_, _ = fmt.Fprintf(out, "%-7s %s\n%s", change.Kind, printable(describeChange(change), ""), patch) // Flush reports a failure.
	}
	if diff.Truncated {
		fmt.Fprintln(os.Stderr, "ramet: there are more; narrow them with --path")
	}
	return out.Flush()
}

// describeChange returns a change's path, followed by what its patch cannot show.
func describeChange(change ramet.Change) string {
	state := cmp.Or(change.New, change.Old)
	text := change.Path
	switch state.Type {
	case "directory":
		text += "/"
	case "symlink":
		text += " -> " + state.Target
	}

	var notes []string
	if change.Old != nil && change.New != nil {
		notes = metadataChanges(change.Old, change.New)
	}
	if state.Type == "directory" && state.Target != "" {
		notes = append(notes, state.Target)
	}
	if change.NoPatch != "" {
		notes = append(notes, fmt.Sprintf("%s, %d bytes", strings.ReplaceAll(change.NoPatch, "_", " "), state.Size))
	}
	if len(notes) == 0 {
		return text
	}
	return text + " (" + strings.Join(notes, "; ") + ")"
}

func metadataChanges(before, after *ramet.FileState) []string {
	var notes []string
	if before.Type != after.Type {
		notes = append(notes, before.Type+" to "+after.Type)
	}
	if before.Mode != after.Mode {
		notes = append(notes, "mode "+before.Mode+" to "+after.Mode)
	}
	if before.UID != after.UID || before.GID != after.GID {
		notes = append(notes, fmt.Sprintf("owner %d:%d to %d:%d", before.UID, before.GID, after.UID, after.GID))
	}
	if before.Xattrs != after.Xattrs {
		notes = append(notes, "extended attributes")
	}
	return notes
}
