package cli

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	ramet "ramet/sdk/go"
)

// mountsValue is a flag that takes one VOLUME:PATH[:ro] each time.
type mountsValue []ramet.Mount

func (v *mountsValue) Set(text string) error {
	rest, readOnly := strings.CutSuffix(strings.TrimSuffix(text, ":rw"), ":ro")
	volume, at, found := strings.Cut(strings.TrimPrefix(rest, "@"), ":")
	if !found {
		return fmt.Errorf("%q is not VOLUME:PATH or VOLUME:PATH:ro", text)
	}
	*v = append(*v, ramet.Mount{Volume: volume, Path: at, ReadOnly: readOnly})
	return nil
}

func (v *mountsValue) String() string {
	var all []string
	for _, m := range *v {
		all = append(all, m.Volume+":"+m.Path+map[bool]string{true: ":ro"}[m.ReadOnly])
	}
	return strings.Join(all, ", ")
}

func (*mountsValue) Type() string { return "VOLUME:PATH[:ro]" }

func (a *app) printVolumes(value any, volumes ...ramet.Volume) error {
	rows := [][]any{{"NAME", "SIZE", "USED"}}
	for _, v := range volumes {
		if v.Host {
			rows = append(rows, []any{v.Name, "-", "the host's, read-only"})
		} else {
			rows = append(rows, []any{v.Name, fmt.Sprint(v.SizeMiB, " MiB"), mebibytes(v.UsedBytes)})
		}
	}
	return a.print(value, rows...)
}

func (a *app) volumeCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "volume", Short: "Manage file systems that sandboxes share, and that outlive them",
		Long: "Manage file systems that sandboxes share, and that outlive them.\n\n`ramet cp` and `ramet files` reach one without a sandbox, as @VOLUME.",
	}
	add := subcommands(command)
	one := func(volume ramet.Volume, err error) error {
		if err != nil {
			return err
		}
		return a.printVolumes(volume, volume)
	}
	var sizeMiB int
	add("create NAME", "Make an empty volume", 1, func(ctx context.Context, args []string) error {
		return one(a.client.CreateVolume(ctx, args[0], sizeMiB))
	}).Flags().IntVar(&sizeMiB, "size-mib", 0, "the most that it may hold (default 10240)")
	add("ls", "List the volumes", 0, func(ctx context.Context, _ []string) error {
		volumes, err := a.client.Volumes(ctx)
		if err != nil {
			return err
		}
		return a.printVolumes(volumes, volumes...)
	})
	add("resize NAME MIB", "Change the most that a volume may hold", 2, func(ctx context.Context, args []string) error {
		mib, err := strconv.Atoi(args[1])
		if err != nil {
			return fmt.Errorf("%q is not a number of MiB", args[1])
		}
		return one(a.client.ResizeVolume(ctx, args[0], mib))
	})
	var force bool
	add("rm NAME", "Delete a volume and its files", 1, func(ctx context.Context, args []string) error {
		return a.client.DeleteVolume(ctx, args[0], force)
	}).Flags().BoolVar(&force, "force", false, "even if it is mounted")
	return command
}

// mountsCommand edits a sandbox's mounts with one argument.
func (a *app) mountsCommand(use, short string, edit func(*mountsValue, string) error) *cobra.Command {
	return &cobra.Command{
		Use: use, Short: short, Args: arguments(2, -1), ValidArgsFunction: a.completeSandbox,
		RunE: action(func(ctx context.Context, args []string) error {
			sandbox, err := a.client.Get(ctx, args[0])
			for i := 1; err == nil && i < len(args); i++ {
				err = edit((*mountsValue)(&sandbox.Mounts), args[i])
			}
			if err != nil {
				return err
			}
			return a.printSandbox(sandbox.SetMounts(ctx, sandbox.Mounts...))
		}),
	}
}

func (a *app) mountCommand() *cobra.Command {
	return a.mountsCommand("mount SANDBOX VOLUME:PATH[:ro]...", "Mount volumes in a running or paused sandbox", (*mountsValue).Set)
}

func (a *app) unmountCommand() *cobra.Command {
	return a.mountsCommand("unmount SANDBOX VOLUME|PATH...", "Take volumes away from a sandbox", func(mounts *mountsValue, which string) error {
		before := len(*mounts)
		if *mounts = slices.DeleteFunc(*mounts, func(m ramet.Mount) bool { return m.Volume == which || m.Path == path.Clean(which) }); len(*mounts) == before {
			return fmt.Errorf("the sandbox has no mount of or at %q", which)
		}
		return nil
	})
}
