package kernel

// MaxPendingSignals is how many signals can wait for a thread, or for a process.
// Each real-time signal keeps room for rtSignalCap beyond that.
const MaxPendingSignals = 1024

func (p *pendingSignals) count() int {
	total := 0
	for i := range p.signals {
		total += p.signals[i].length
	}
	return total
}
