package template

import (
	"cmp"
	"slices"
	"time"

	"ramet/internal/image/imageconfig"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// These are Docker's defaults for a HEALTHCHECK.
const (
	defaultHealthInterval = 30 * time.Second
	defaultHealthTimeout  = 30 * time.Second
	defaultHealthRetries  = 3
)

// withEntrypoint returns the start-up that UseEntrypoint stands for, and any other as it is. field names the option in errors.
//
// As in Docker, CMD gives the arguments of ENTRYPOINT. The caller's own command takes the
// place of CMD, and the caller's own ready command takes the place of HEALTHCHECK.
func withEntrypoint(startup sandbox.Startup, config imageconfig.Spec, field string) (sandbox.Startup, error) {
	if !startup.UseEntrypoint {
		return startup, nil
	}
	startup.UseEntrypoint = false
	entrypoint := config.Entrypoint
	if slices.Equal(entrypoint, []string{""}) { // Docker takes this for no entrypoint.
		entrypoint = nil
	}
	arguments := config.Cmd
	if startup.Command != "" {
		arguments = inShell(config, startup.Command)
	}
	argv := slices.Concat(entrypoint, arguments)
	if len(argv) == 0 || argv[0] == "" {
		return sandbox.Startup{}, errdefs.Field(field, "the image has no ENTRYPOINT or CMD to start")
	}
	startup.Argv = sandbox.NewArgv(argv...)
	startup.Command = startup.Argv.Line()
	if startup.ReadyCommand != "" {
		return startup, nil
	}
	return withHealthcheck(startup, config, field)
}

func withHealthcheck(startup sandbox.Startup, config imageconfig.Spec, field string) (sandbox.Startup, error) {
	check := config.Healthcheck
	if check == nil || len(check.Test) == 0 || check.Test[0] == "NONE" {
		return startup, nil
	}
	kind, words := check.Test[0], check.Test[1:]
	if (kind != "CMD" && kind != "CMD-SHELL") || len(words) == 0 {
		return sandbox.Startup{}, errdefs.Field(field, "the image's HEALTHCHECK is not NONE, or CMD or CMD-SHELL with a command")
	}
	if kind == "CMD-SHELL" {
		words = inShell(config, words...)
	}
	startup.ReadyArgv = sandbox.NewArgv(words...)
	startup.ReadyCommand = startup.ReadyArgv.Line()
	startup.ProbeTimeoutMS = int(cmp.Or(bounded(check.Timeout), defaultHealthTimeout).Milliseconds())

	// Ramet probes far more often than Docker, but waits as long as Docker would before it calls a container unhealthy.
	const maxRetries = 1 << 20
	retries := cmp.Or(min(max(check.Retries, 0), maxRetries), defaultHealthRetries)
	interval := cmp.Or(bounded(check.Interval), defaultHealthInterval)
	timeout := max(bounded(bounded(check.StartPeriod)+time.Duration(retries)*interval), sandbox.DefaultStartupTimeout)
	startup.TimeoutMS = cmp.Or(startup.TimeoutMS, int(timeout.Milliseconds()))
	return startup, nil
}

// bounded limits a duration that an image gives.
func bounded(duration time.Duration) time.Duration {
	return min(max(duration, 0), sandbox.MaxStartupTimeout)
}

func inShell(config imageconfig.Spec, words ...string) []string {
	if len(config.Shell) == 0 {
		return slices.Concat([]string{"/bin/sh", "-c"}, words)
	}
	return slices.Concat(config.Shell, words)
}
