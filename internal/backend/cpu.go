package backend

import (
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
)

// CPUFeatures returns this host's architecture, and the CPU flags by which programs choose their instructions.
// It leaves out the many other flags, which come and go with the kernel and the microcode.
func CPUFeatures() []string { return hostCPUFeatures() }

var hostCPUFeatures = sync.OnceValue(func() []string {
	var features []string
	for _, flag := range cpuFlags() {
		if isInstructionSet(flag) {
			features = append(features, flag)
		}
	}
	return append(features, runtime.GOARCH)
})

func cpuFlags() []string {
	info, _ := os.ReadFile("/proc/cpuinfo")
	for line := range strings.Lines(string(info)) {
		key, flags, _ := strings.Cut(line, ":")
		key = strings.TrimSpace(key)
		if key == "flags" || key == "Features" {
			return strings.Fields(flags)
		}
	}
	return nil
}

var instructionSetPrefixes = strings.Fields("abm adx aes amx asimd atomics avx bmi crc32 f16c fma gfni movbe pclmul popcnt rdrand rdseed sha sse ssse sve vaes vpclmul xsave")

func isInstructionSet(flag string) bool {
	return slices.ContainsFunc(instructionSetPrefixes, func(prefix string) bool { return strings.HasPrefix(flag, prefix) })
}

// missingCPUFeatures returns those of some features that this host lacks.
func missingCPUFeatures(needed []string) []string {
	var missing []string
	for _, feature := range needed {
		if !slices.Contains(CPUFeatures(), feature) {
			missing = append(missing, feature)
		}
	}
	return missing
}
