package fence

import (
	"log"
	"os"
	"runtime"
	"time"

	"ramet/internal/sys/cgroup"
)

// watchdogCommand is the first argument of a watchdog. The deadline's file and the path of the cgroup tree follow it.
const watchdogCommand = "fence-keeper"

const (
	// passInterval is the time between two passes over the sandboxes, once the deadline has passed.
	passInterval = 100 * time.Millisecond
	// maxSleep is how long the watchdog takes to see that the deadline has been brought forward.
	maxSleep = 500 * time.Millisecond
)

// RunIfAsked does not return in a process that was started as a watchdog.
func RunIfAsked() {
	if len(os.Args) != 4 || os.Args[1] != watchdogCommand {
		return
	}
	log.Fatal(runWatchdog(os.Args[2], os.Args[3]))
}

// runWatchdog returns only if it cannot start. Otherwise the process ends when its cgroup is killed.
func runWatchdog(file, cgroupPath string) error {
	deadline, err := openDeadlineFile(file)
	if err != nil {
		return err
	}
	cgroups, err := cgroup.Find(cgroupPath)
	if err != nil {
		return err
	}
	if err := deadline.lock(); err != nil {
		return err
	}
	// An earlier watchdog may have left any sandbox frozen.
	w := watchdog{cgroups: cgroups, frozen: make(map[string]bool), mayHaveFrozen: true}
	for {
		left := time.Duration(deadline.load() - Now())
		switch {
		case left <= 0:
			w.freezeAll()
			time.Sleep(passInterval)
		case w.mayHaveFrozen:
			w.thawAll()
			time.Sleep(passInterval)
		default:
			time.Sleep(min(left, maxSleep))
		}
		runtime.KeepAlive(deadline.file) // The garbage collector would close the file, and so release the lock.
	}
}

// watchdog remembers which sandboxes it has frozen.
type watchdog struct {
	cgroups       *cgroup.Tree
	frozen        map[string]bool
	mayHaveFrozen bool
}

// freezeAll freezes each sandbox only once, because a sandbox that is killed has to be thawed to die.
func (w *watchdog) freezeAll() {
	w.mayHaveFrozen = true
	for _, id := range w.cgroups.IDs() {
		if w.frozen[id] {
			continue
		}
		err := w.cgroups.Group(id).Freeze()
		w.frozen[id] = err == nil
	}
}

func (w *watchdog) thawAll() {
	for _, id := range w.cgroups.IDs() {
		w.cgroups.Group(id).Thaw()
	}
	clear(w.frozen)
	w.mayHaveFrozen = false
}
