package cli

import (
	"context"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	ramet "ramet/sdk/go"
)

func quotaFlags(flags *pflag.FlagSet, q *ramet.Quota) {
	flags.IntVar(&q.Sandboxes, "sandboxes", q.Sandboxes, "how many may run at once")
	flags.IntVar(&q.CPUs, "cpus", q.CPUs, "the CPUs of those together")
	flags.IntVar(&q.MemoryMiB, "memory-mib", q.MemoryMiB, "the memory of those together, used or not")
	flags.IntVar(&q.GPUs, "gpus", q.GPUs, "the GPUs of those together")
	flags.IntVar(&q.RequestsPerSecond, "requests-per-second", q.RequestsPerSecond, "how fast it may call the API")
	flags.IntVar(&q.VolumeMiB, "volume-mib", q.VolumeMiB, "the sizes of its volumes together, used or not")
	flags.IntVar(&q.ArtifactMiB, "artifact-mib", q.ArtifactMiB, "its artifacts together")
	flags.StringVar(&q.Isolation, "isolation", q.Isolation, "gvisor or microvm, for its sandboxes unless they or their templates name one")
}

func (a *app) quotaCommand() *cobra.Command {
	command := &cobra.Command{Use: "quota PROJECT", Short: "Show or change how much a project may run", Long: "Zero is no limit.", Args: arguments(1, 1)}
	return settingsCommand(a, command, quotaFlags,
		func(ctx context.Context, project string) (ramet.Quota, error) {
			quota, _, err := a.client.Quota(ctx, project)
			return quota, err
		},
		func(ctx context.Context, project string, quota ramet.Quota) error {
			return a.client.SetQuota(ctx, project, quota)
		})
}
