package loader

import (
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
)

// AdjustEnvironment returns the environment of a program that is being loaded. For a script, that program is its interpreter.
var AdjustEnvironment = func(_ context.Context, args LoadArgs, _ *vfs.FileDescription) []string { return args.Envv }
