package cli

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	ramet "ramet/sdk/go"
)

// mountsValue is a flag that takes one VOLUME:PATH[:ro] each time that it is given.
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
	for _, mount := range *v {
		text := mount.Volume + ":" + mount.Path
		if mount.ReadOnly {
			text += ":ro"
		}
		all = append(all, text)
	}
	return strings.Join(all, ", ")
}

func (*mountsValue) Type() string { return "VOLUME:PATH[:ro]" }

// remove takes away the mounts of a volume, or the mount at a path.
func (v *mountsValue) remove(volumeOrPath string) error {
	before := len(*v)
	*v = slices.DeleteFunc(*v, func(m ramet.Mount) bool {
		return m.Volume == volumeOrPath || m.Path == path.Clean(volumeOrPath)
	})
	if len(*v) == before {
		return fmt.Errorf("the sandbox has no mount of or at %q", volumeOrPath)
	}
	return nil
}

func mountCommand(a *app) *cobra.Command {
	return mountsCommand(a, "mount SANDBOX VOLUME:PATH[:ro]...", "Mount volumes in a running or paused sandbox", (*mountsValue).Set)
}

func unmountCommand(a *app) *cobra.Command {
	return mountsCommand(a, "unmount SANDBOX VOLUME|PATH...", "Take volumes away from a sandbox", (*mountsValue).remove)
}

// mountsCommand returns a command that calls edit on a sandbox's mounts for each further argument.
func mountsCommand(a *app, use, short string, edit func(*mountsValue, string) error) *cobra.Command {
	return &cobra.Command{
		Use:               use,
		Short:             short,
		Args:              arguments(2, unlimited),
		ValidArgsFunction: a.completeSandbox,
		RunE: action(func(ctx context.Context, args []string) error {
			sandbox, err := a.client.Get(ctx, args[0])
			if err != nil {
				return err
			}
			mounts := mountsValue(sandbox.Mounts)
			for _, arg := range args[1:] {
				if err := edit(&mounts, arg); err != nil {
					return err
				}
			}
			return a.printSandbox(sandbox.SetMounts(ctx, mounts...))
		}),
	}
}
