package agent

import (
	"os"
	"slices"
	"strconv"

	"ramet/internal/guest"
	"ramet/internal/guest/reseed"
	"ramet/internal/guest/wire"
)

// otherProcesses lists all but the agent.
func otherProcesses() ([]int, error) {
	proc, err := os.Open("/proc")
	if err != nil {
		return nil, err
	}
	defer proc.Close()
	names, err := proc.Readdirnames(-1)
	var pids []int
	for _, name := range names {
		pid, _ := strconv.Atoi(name) // Any other name gives 0.
		if pid > 1 {
			pids = append(pids, pid)
		}
	}
	return pids, err
}

// reseedPrograms must be called after a restore, while they are still stopped.
func reseedPrograms(as *guest.Identity) {
	pids, _ := otherProcesses() // A guest that has broken its /proc may still run.
	for _, pid := range pids {
		reseed.Process(pid, as.RepeatRandom)
	}
}

// hasPrograms answers whether any process is left besides the agent's own waiting shells.
func (a *agent) hasPrograms(_ *struct{}, stream *wire.Stream) error {
	pids, err := a.shells.otherProcesses()
	if err != nil {
		return err
	}
	return stream.SendJSON(guest.TagValue, len(pids) > 0)
}

// otherProcesses lists all but the agent and the waiting shells.
func (w *shellPool) otherProcesses() ([]int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.busy {
		w.changed.Wait()
	}
	pids, err := otherProcesses()
	for _, shell := range w.ready {
		pids = slices.DeleteFunc(pids, func(pid int) bool { return pid == shell.pid })
	}
	return pids, err
}
