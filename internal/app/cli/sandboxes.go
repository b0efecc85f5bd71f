package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	ramet "ramet/sdk/go"
)

func sandboxFlags(flags *pflag.FlagSet, options *ramet.CreateOptions) {
	flags.StringVar(&options.Template, "template", "", "base, code-interpreter or one of the project's (default base)")
	flags.StringVar(&options.Image, "image", "", "an OCI image, oci:DIR or docker-archive:FILE, in place of a template")
	flags.StringVar(&options.Group, "group", "", "a group with whose lease it ends")
	flags.StringVar(&options.Snapshot, "snapshot", "", "a snapshot to start from")
	flags.BoolVar(&options.FilesOnly, "files-only", false, "boot afresh on the snapshot's files")
	flags.StringVar(&options.Isolation, "isolation", "", "gvisor or microvm (default its template's, its project's or the server's)")
	flags.IntVar(&options.CPUs, "cpus", 0, "CPUs (default 2)")
	flags.IntVar(&options.MemoryMiB, "memory-mib", 0, "memory (default 1024)")
	flags.IntVar(&options.DiskMiB, "disk-mib", 0, "disk (default 20480)")
	flags.IntVar(&options.GPUs, "gpus", 0, "NVIDIA GPUs; it then boots cold, and has no forks, history or pauses with memory")
	flags.IntVar(&options.MaxProcesses, "max-processes", 0, "processes and threads (default one per MiB of memory)")
	flags.Var((*ttlValue)(&options.TTL), "ttl", "time to live, or none (default 5m, which use holds off)")
	flags.VarP((*labelsValue)(&options.Labels), "label", "l", "a label to find it by")
	flags.VarP((*mountsValue)(&options.Mounts), "mount", "m", "a volume to mount")
	networkFlags(flags, &options.Network)
}

// create first shows the progress of a server that is still building its template.
func (a *app) create(ctx context.Context, options ramet.CreateOptions) (*ramet.Sandbox, error) {
	for last := ""; ; time.Sleep(100 * time.Millisecond) {
		err := a.client.Health(ctx)
		if !ramet.Is(err, ramet.Unavailable) {
			if options.Image != "" {
				options.Image, options.RegistryLogins = withAbsolutePath(options.Image), loginsFor(options.Image)
				if _, err := a.client.Pull(ctx, options.Image, ramet.PullOptions{RegistryLogins: options.RegistryLogins, IfMissing: true, Progress: a.progress()}); err != nil {
					return nil, err
				}
			}
			defer time.AfterFunc(10*time.Second, func() {
				if options.Template == "code-interpreter" && !a.json {
					fmt.Fprintln(os.Stderr, "ramet: a template is built on its first use, which takes a few minutes; the server's log shows the progress")
				}
			}).Stop()
			return a.client.Create(ctx, options)
		}
		if err.Error() != last && !a.json {
			last = err.Error()
			fmt.Fprintln(os.Stderr, "ramet: the server is", printable(last, ""))
		}
	}
}

func (a *app) createCommand() *cobra.Command {
	var options ramet.CreateOptions
	var env envOptions
	var history ramet.History
	var withHistory bool
	command := &cobra.Command{
		Use: "create", Short: "Create a sandbox, and print its id", Args: arguments(0, 0),
		RunE: action(func(ctx context.Context, _ []string) (err error) {
			if options.Env, err = env.read(); err != nil {
				return err
			}
			if withHistory || history != (ramet.History{}) {
				options.History = &history
			}
			sandbox, err := a.create(ctx, options)
			if err != nil {
				return err
			}
			return a.print(sandbox, []any{sandbox.ID})
		}),
	}
	sandboxFlags(command.Flags(), &options)
	command.Flags().StringVar(&options.Name, "name", "", "a name that works wherever the id does")
	command.Flags().BoolVar(&options.Persistent, "persistent", false, "save it in the background, and pause it when its time runs out")
	idleFlags(command.Flags(), &options.Idle)
	command.Flags().BoolVar(&withHistory, "history", false, "leave a step after each command and cell")
	command.Flags().IntVar(&history.MaxSteps, "history-steps", 0, "how many steps to keep (default 100)")
	command.Flags().IntVar(&history.MaxMiB, "history-mib", 0, "disk for the steps, besides the newest (default 4096)")
	env.addFlags(command.Flags())
	return command
}

func (a *app) forkCommand() *cobra.Command {
	var options ramet.ForkOptions
	command := &cobra.Command{
		Use: "fork SANDBOX[@STEP]", Short: "Copy a sandbox with its processes, memory and files, and print the ids", Args: arguments(1, 1), ValidArgsFunction: a.completeSandbox,
		RunE: action(func(ctx context.Context, args []string) error {
			if options.Count == 0 {
				return errors.New("--count must be at least 1")
			}
			from, err := parseRef(args[0])
			if options.Step = from.Step; err != nil || from.Sandbox == "" {
				return fmt.Errorf("%q is not SANDBOX or SANDBOX@STEP", args[0])
			}
			children, err := a.client.Sandbox(from.Sandbox).Fork(ctx, options)
			if err != nil {
				return err
			}
			var rows [][]any
			for _, child := range children {
				rows = append(rows, []any{child.ID})
			}
			return a.print(children, rows...)
		}),
	}
	command.Flags().IntVarP(&options.Count, "count", "n", 1, "how many copies, up to 100")
	command.Flags().StringVar(&options.Group, "group", "", "a group with whose lease they end (default the parent's)")
	command.Flags().BoolVar(&options.RepeatRandom, "repeat-random", false, "have their interpreters draw the same random numbers as the parent's")
	command.Flags().DurationVar(&options.TTL, "ttl", 0, "time to live (default what the parent has left, and at least 5m)")
	return command
}

func status(s *ramet.Sandbox) string {
	left := time.Until(s.ExpiresAt).Round(time.Second).String()
	switch {
	case s.StateLost:
		return "lost work, and waits for a resume; " + s.Notice
	case s.Archived:
		return strings.TrimSuffix("archived; "+s.Notice, "; ")
	case s.State != ramet.Running:
		return cmp.Or(s.EndDetail, s.Notice)
	case s.ExpiresAt.IsZero():
		return strings.TrimSuffix("no deadline; "+s.Notice, "; ")
	case s.Persistent:
		return strings.TrimSuffix("pauses in "+left+"; "+s.Notice, "; ")
	}
	return strings.TrimSuffix("ends in "+left+"; "+s.Notice, "; ")
}

func (a *app) list(ctx context.Context, filter ramet.Filter, states ...ramet.State) (_ []*ramet.Sandbox, gaps error) {
	all := []*ramet.Sandbox{}
	for _, filter.State = range states {
		found, err := a.client.Find(ctx, filter)
		if gaps = cmp.Or(gaps, err); err != nil && !ramet.IsIncomplete(err) {
			return nil, err
		}
		all = append(all, found...)
	}
	return all, gaps
}

func (a *app) listCommand() *cobra.Command {
	var all bool
	var filter ramet.Filter
	command := &cobra.Command{
		Use: "ls", Short: "List the running and paused sandboxes", Args: arguments(0, 0),
		RunE: action(func(ctx context.Context, _ []string) error {
			states := []ramet.State{ramet.Running, ramet.Paused}
			if all {
				states = []ramet.State{ramet.AnyState}
			}
			sandboxes, err := a.list(ctx, filter, states...)
			if err != nil && !ramet.IsIncomplete(err) {
				return err
			}
			rows := [][]any{{"ID", "NAME", "STATE", "TEMPLATE", "CPUS", "MEMORY", "AGE", "STATUS"}}
			for _, s := range sandboxes {
				rows = append(rows, []any{s.ID, cmp.Or(s.Name, "-"), s.State, cmp.Or(s.Template, s.Image), s.CPUs, fmt.Sprint(s.MemoryMiB, " MiB"), time.Since(s.CreatedAt).Round(time.Second), status(s)})
			}
			return errors.Join(a.print(sandboxes, rows...), err)
		}),
	}
	command.Flags().BoolVarP(&all, "all", "a", false, "also those that ended in the last day, and why")
	command.Flags().VarP((*labelsValue)(&filter.Labels), "label", "l", "only those with this label")
	command.Flags().StringVar(&filter.Template, "template", "", "only those of this template or image")
	command.Flags().StringVar(&filter.Group, "group", "", "only those of this group")
	return command
}

func (a *app) printSandbox(s *ramet.Sandbox, err error) error {
	if err != nil {
		return err
	}
	return a.print(s,
		[]any{"id", s.ID}, []any{"name", cmp.Or(s.Name, "-")}, []any{"state", s.State}, []any{"status", status(s)}, []any{"template", cmp.Or(s.Template, s.Image)}, []any{"isolation", s.Isolation},
		[]any{"cpus", s.CPUs}, []any{"memory", fmt.Sprint(s.MemoryMiB, " MiB")}, []any{"disk", fmt.Sprint(s.DiskMiB, " MiB")},
		[]any{"processes", fmt.Sprint("at most ", s.MaxProcesses)}, []any{"labels", (*labelsValue)(&s.Labels)},
		[]any{"mounts", (*mountsValue)(&s.Mounts)}, []any{"created", s.CreatedAt.Local().Format(time.DateTime)}, []any{"saved", ageOfSave(s)})
}

func ageOfSave(s *ramet.Sandbox) string {
	if s.SavedAt.IsZero() {
		return "-"
	}
	return time.Since(s.SavedAt).Round(time.Second).String() + " ago"
}

func (a *app) infoCommand() *cobra.Command {
	return &cobra.Command{
		Use: "info SANDBOX", Short: "Describe a sandbox", Args: arguments(1, 1), ValidArgsFunction: a.completeSandbox,
		RunE: action(func(ctx context.Context, args []string) error { return a.printSandbox(a.client.Get(ctx, args[0])) }),
	}
}

func (a *app) resizeCommand() *cobra.Command {
	var size ramet.Size
	command := &cobra.Command{
		Use: "resize SANDBOX", Short: "Change a sandbox's CPUs, memory or disk; its programs run on", Args: arguments(1, 1), ValidArgsFunction: a.completeSandbox,
		RunE: action(func(ctx context.Context, args []string) error {
			return a.printSandbox(a.client.Sandbox(args[0]).Resize(ctx, size))
		}),
	}
	command.Flags().IntVar(&size.CPUs, "cpus", 0, "CPUs")
	command.Flags().IntVar(&size.MemoryMiB, "memory-mib", 0, "memory; less only while it runs, and fits")
	command.Flags().IntVar(&size.DiskMiB, "disk-mib", 0, "disk; only more")
	command.MarkFlagsOneRequired("cpus", "memory-mib", "disk-mib")
	return command
}

func (a *app) removeCommand() *cobra.Command {
	var all bool
	command := &cobra.Command{
		Use: "rm SANDBOX...", Short: "Delete sandboxes", ValidArgsFunction: a.completeSandbox,
		RunE: action(func(ctx context.Context, ids []string) error {
			if all == (len(ids) > 0) {
				return errors.New("name the sandboxes, or pass --all")
			}
			if all {
				running, err := a.client.List(ctx, ramet.Running)
				if err != nil {
					return err
				}
				for _, sandbox := range running {
					ids = append(ids, sandbox.ID)
				}
			}
			var failures []error
			for _, id := range ids {
				if err := a.client.Sandbox(id).Delete(ctx); !all || !ramet.Is(err, ramet.NotFound) {
					failures = append(failures, err)
				}
			}
			return errors.Join(failures...)
		}),
	}
	command.Flags().BoolVar(&all, "all", false, "delete all of the project's running sandboxes; paused ones stay")
	return command
}
