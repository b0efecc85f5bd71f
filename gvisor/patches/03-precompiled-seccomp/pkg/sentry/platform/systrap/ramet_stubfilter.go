package systrap

import (
	"runtime"
	"slices"
	"sync"

	"gvisor.dev/gvisor/pkg/seccomp/precompiledseccomp"
	"gvisor.dev/gvisor/pkg/sentry/platform/systrap/stubfilter"
)

var compileStubFilters = sync.OnceValues(stubfilter.PrecompiledPrograms)

// stubFilter is GetPrecompiled, whose programs in the module are those for amd64.
func stubFilter(name string) (precompiledseccomp.Program, bool) {
	if runtime.GOARCH == "amd64" {
		return GetPrecompiled(name)
	}
	programs, err := compileStubFilters()
	if err != nil {
		panic(err)
	}
	return programs[slices.IndexFunc(programs, func(p precompiledseccomp.Program) bool { return p.Name == name })], true
}
