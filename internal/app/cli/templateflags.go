package cli

import (
	"time"

	"github.com/spf13/pflag"

	ramet "ramet/sdk/go"
)

// settingsFlags are the flags for all that a template has besides its files.
type settingsFlags struct {
	settings     ramet.TemplateSettings
	readyTimeout time.Duration
}

func (f *settingsFlags) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&f.settings.Start.Command, "start", "", "a shell `line` that is already running when a sandbox of this template begins")
	flags.BoolVar(&f.settings.Start.UseEntrypoint, "use-entrypoint", false, "take ENTRYPOINT and CMD as the start command, and HEALTHCHECK as its probe")
	flags.BoolVar(&f.settings.Start.Copies, "copies", false, "start the stack and the line of --start once, and have sandboxes be copies that share their programs' keys and random state")
	flags.IntVar(&f.settings.Start.ReadyPort, "ready-port", 0, "wait until this port is open")
	flags.StringVar(&f.settings.Start.ReadyPath, "ready-path", "", "also wait until a GET of this path succeeds on --ready-port")
	flags.StringVar(&f.settings.Start.ReadyCommand, "ready-command", "", "wait until this `line` succeeds")
	flags.DurationVar(&f.readyTimeout, "ready-timeout", 0, "how long to wait for the start command to be ready (default 1m), and for a stack (default 5m)")
	flags.IntVar(&f.settings.CPUs, "cpus", 0, "the default number of CPUs for the template's sandboxes")
	flags.IntVar(&f.settings.MemoryMiB, "memory-mib", 0, "the default memory for the template's sandboxes")
	flags.IntVar(&f.settings.DiskMiB, "disk-mib", 0, "the default disk for the template's sandboxes")
	flags.StringVar(&f.settings.Isolation, "isolation", "", "the default isolation for the template's sandboxes")
	flags.IntVar(&f.settings.Pool, "pool", 0, "how many sandboxes to keep ready")
}

func (f *settingsFlags) read() ramet.TemplateSettings {
	settings := f.settings
	settings.Start.TimeoutMS = int(f.readyTimeout.Milliseconds())
	return settings
}
