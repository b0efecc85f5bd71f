package cli

import (
	"context"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	ramet "ramet/sdk/go"
)

func quotaFlags(flags *pflag.FlagSet, q *ramet.Quota) {
	flags.IntVar(&q.Sandboxes, "sandboxes", q.Sandboxes, "how many sandboxes may run at once")
	flags.IntVar(&q.CPUs, "cpus", q.CPUs, "the CPUs of all running sandboxes together")
	flags.IntVar(&q.MemoryMiB, "memory-mib", q.MemoryMiB, "the memory of all running sandboxes together, used or not")
	flags.IntVar(&q.GPUs, "gpus", q.GPUs, "the GPUs of all running sandboxes together")
	flags.IntVar(&q.RequestsPerSecond, "requests-per-second", q.RequestsPerSecond, "how fast the project may call the API")
	flags.IntVar(&q.VolumeMiB, "volume-mib", q.VolumeMiB, "the size of all volumes together, used or not")
	flags.IntVar(&q.ArtifactMiB, "artifact-mib", q.ArtifactMiB, "the size of all artifacts together")
	flags.StringVar(&q.Isolation, "isolation", q.Isolation, "gvisor or microvm, for a sandbox whose request and template name neither")
}

func quotaCommand(a *app) *cobra.Command {
	command := &cobra.Command{
		Use:   "quota PROJECT",
		Short: "Show or change how much a project may run",
		Long:  "Zero means no limit.",
		Args:  arguments(1, 1),
	}
	return settingsCommand(a, command, settings[ramet.Quota]{
		defineFlags: quotaFlags,
		get: func(ctx context.Context, project string) (ramet.Quota, error) {
			quota, _, err := a.client.Quota(ctx, project)
			return quota, err
		},
		set: func(ctx context.Context, project string, quota ramet.Quota) error {
			return a.client.SetQuota(ctx, project, quota)
		},
	})
}
