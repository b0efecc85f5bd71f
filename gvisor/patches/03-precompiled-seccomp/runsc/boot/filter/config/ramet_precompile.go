package config

import (
	"maps"
	"slices"

	"gvisor.dev/gvisor/pkg/seccomp"
	"gvisor.dev/gvisor/pkg/seccomp/precompiledseccomp"
)

// Precompile compiles the sentry's filter for one set of options, and allows some more.
func Precompile(opt Options, more seccomp.SyscallRules) (precompiledseccomp.Program, error) {
	names := slices.Collect(maps.Keys(opt.Vars()))
	return precompiledseccomp.Precompile(opt.ConfigKey(), names, func(vars precompiledseccomp.Values) *seccomp.Program {
		allowed, denied := rules(opt, vars)
		allowed.Merge(more)
		return &seccomp.Program{
			RuleSets: []seccomp.RuleSet{{Rules: denied.Copy()}, {Rules: allowed.Copy(), Action: seccomp.Allow}},
			Options:  SeccompOptions(opt),
		}
	})
}
