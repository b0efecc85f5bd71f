package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	ramet "ramet/sdk/go"
)

func sandboxFlags(flags *pflag.FlagSet, options *ramet.CreateOptions) {
	flags.StringVar(&options.Template, "template", "", "base, code-interpreter or one of the project's templates (default base)")
	flags.StringVar(&options.Image, "image", "", "an OCI image, oci:DIR or docker-archive:FILE, in place of a template")
	flags.BoolVar(&options.UseEntrypoint, "use-entrypoint", false, "first start the ENTRYPOINT and CMD of --image, and wait for its HEALTHCHECK")
	flags.StringVar(&options.Group, "group", "", "a group to join; the sandbox ends when the group's lease does")
	flags.StringVar(&options.Snapshot, "snapshot", "", "a snapshot to start from")
	flags.BoolVar(&options.FilesOnly, "files-only", false, "boot afresh on the snapshot's files")
	flags.StringVar(&options.Isolation, "isolation", "", "gvisor or microvm (default the template's, the project's or the server's)")
	flags.IntVar(&options.CPUs, "cpus", 0, "the number of CPUs (default 2)")
	flags.IntVar(&options.MemoryMiB, "memory-mib", 0, "the size of the memory (default 1024)")
	flags.IntVar(&options.DiskMiB, "disk-mib", 0, "the size of the disk (default 20480)")
	flags.IntVar(&options.GPUs, "gpus", 0, "the number of NVIDIA GPUs; a sandbox with any boots cold, and has no forks, history or pauses with memory")
	flags.IntVar(&options.MaxProcesses, "max-processes", 0, "the most processes and threads (default one per MiB of memory)")
	flags.Var((*ttlValue)(&options.TTL), "ttl", "the time to live, or none (default 5m, which grows while the sandbox is in use)")
	flags.VarP((*labelsValue)(&options.Labels), "label", "l", "a label to find the sandbox by")
	flags.VarP((*mountsValue)(&options.Mounts), "mount", "m", "a volume to mount")
	networkFlags(flags, &options.Network)
}

func createCommand(a *app) *cobra.Command {
	var options ramet.CreateOptions
	var env envOptions
	var history ramet.History
	var withHistory bool
	command := &cobra.Command{
		Use:   "create",
		Short: "Create a sandbox, and print its id",
		Args:  arguments(0, 0),
		RunE: action(func(ctx context.Context, _ []string) error {
			variables, err := env.read()
			if err != nil {
				return err
			}
			options.Env = variables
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
	flags := command.Flags()
	sandboxFlags(flags, &options)
	idleFlags(flags, &options.Idle)
	env.addFlags(flags)
	flags.StringVar(&options.Name, "name", "", "a name that works wherever the id does")
	flags.BoolVar(&options.Persistent, "persistent", false, "save the sandbox in the background, and pause it when its time runs out")
	flags.BoolVar(&withHistory, "history", false, "record a step after each command and cell")
	flags.IntVar(&history.MaxSteps, "history-steps", 0, "how many steps to keep (default 100)")
	flags.IntVar(&history.MaxMiB, "history-mib", 0, "the disk space for all steps but the newest (default 4096)")
	return command
}

// create creates a sandbox, and tells the user about whatever makes that slow.
func (a *app) create(ctx context.Context, options ramet.CreateOptions) (*ramet.Sandbox, error) {
	a.awaitServer(ctx)
	if image := options.Image; image != "" {
		options.Image = withAbsolutePath(image)
		options.RegistryLogins = loginsFor(image)
		// The create would pull the image too, but without showing progress.
		pull := ramet.PullOptions{RegistryLogins: options.RegistryLogins, IfMissing: true, Progress: a.progress()}
		if _, err := a.client.Pull(ctx, options.Image, pull); err != nil {
			return nil, err
		}
	}
	if options.Template == "code-interpreter" && !a.json {
		notice := time.AfterFunc(10*time.Second, func() {
			fmt.Fprintln(os.Stderr, "ramet: a template is built on its first use, which takes a few minutes; the server's log shows the progress")
		})
		defer notice.Stop()
	}
	return a.client.Create(ctx, options)
}

// awaitServer shows the progress of a server that is still building its template. It leaves any other error for the next call to report.
func (a *app) awaitServer(ctx context.Context) {
	var shown string
	for {
		err := a.client.Health(ctx)
		if !ramet.Is(err, ramet.Unavailable) {
			return
		}
		if err.Error() != shown && !a.json {
			shown = err.Error()
			fmt.Fprintln(os.Stderr, "ramet: the server is", printable(shown, ""))
		}
		time.Sleep(100 * time.Millisecond)
	}
}

func forkCommand(a *app) *cobra.Command {
	var options ramet.ForkOptions
	command := &cobra.Command{
		Use:               "fork SANDBOX[@STEP]",
		Short:             "Copy a sandbox with its processes, memory and files, and print the copies' ids",
		Args:              arguments(1, 1),
		ValidArgsFunction: a.completeSandbox,
		RunE: action(func(ctx context.Context, args []string) error {
			if options.Count == 0 {
				return errors.New("--count must be at least 1")
			}
			from, err := parseRef(args[0])
			if err != nil || from.Sandbox == "" {
				return fmt.Errorf("%q is not SANDBOX or SANDBOX@STEP", args[0])
			}
			options.Step = from.Step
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
	command.Flags().IntVarP(&options.Count, "count", "n", 1, "how many copies to make, up to 100")
	command.Flags().StringVar(&options.Group, "group", "", "a group to join; the copies end when the group's lease does (default the parent's)")
	command.Flags().BoolVar(&options.RepeatRandom, "repeat-random", false, "have the copies' interpreters draw the same random numbers as the parent's")
	command.Flags().DurationVar(&options.TTL, "ttl", 0, "the time to live (default what the parent has left, and at least 5m)")
	return command
}
