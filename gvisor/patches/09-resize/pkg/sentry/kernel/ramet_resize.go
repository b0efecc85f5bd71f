package kernel

import "gvisor.dev/gvisor/pkg/sentry/kernel/sched"

// SetApplicationCores gives a paused kernel up to 64 CPUs, for which all masks have one size.
// A task keeps an affinity that it has chosen, if any of those CPUs is left.
func (k *Kernel) SetApplicationCores(cpus uint) {
	before := k.applicationCores
	k.applicationCores = cpus
	for _, t := range k.tasks.Root.Tasks() {
		mask := t.CPUMask()
		hadAll := mask.NumCPUs() == before
		if mask.ClearAbove(cpus); hadAll || mask.NumCPUs() == 0 {
			mask = sched.NewFullCPUSet(cpus)
		}
		_ = t.SetCPUMask(mask) // It refuses only an empty one.
	}
}
