package agent

import (
	"slices"
	"strings"
	"sync"

	"ramet/internal/guest"
)

// A waiting shell is a process of its user, in its working directory. Root would trip over it: usermod
// and userdel refuse a user who has one, and umount a directory that is one's. So it leaves when root comes.

// absence says why no shell may be started.
type absence struct {
	// commands counts those that the shells have left for, and interactive those of them that read input.
	commands, interactive int
	// dismissed is cleared by the end of the last of them, and by the user's next command.
	dismissed bool
}

func (a *absence) holds() bool { return a.dismissed || a.interactive > 0 }

func (a *absence) count(more int, interactive bool) {
	a.commands += more
	if interactive {
		a.interactive += more
	}
}

// namesAccountTool tells a command that may become root by itself, for such a purpose.
func namesAccountTool(text string) bool {
	return strings.Contains(text, "usermod") || strings.Contains(text, "userdel") || strings.Contains(text, "deluser")
}

// makeWayFor ends the waiting shells if they could be in a command's way. Its result is to be called at the command's end.
func (a *agent) makeWayFor(command *guest.Command) (ended func()) {
	if !a.mindsShells(command) {
		return func() {}
	}
	// The user's next command brings them back, or a daemon of root's would slow down every one.
	// An interactive shell keeps them away, since it is given its commands later.
	return a.dismissShells(command.Stdin || command.Terminal != nil)
}

func (a *agent) mindsShells(command *guest.Command) bool {
	return namesAccountTool(command.Line) || slices.ContainsFunc(command.Argv, namesAccountTool) || a.isRootBesideUser(command.User)
}

func (a *agent) isRootBesideUser(user string) bool {
	if user == "" {
		return false
	}
	who, err := a.accounts.lookup(user)
	if err != nil || who.uid != 0 {
		return false
	}
	usual, err := a.accounts.lookup("")
	return err == nil && usual.uid != 0
}

// dismissShells returns once none waits. Its result is to be called at the command's end.
func (a *agent) dismissShells(interactive bool) (recall func()) {
	w := &a.shell
	w.mu.Lock()
	w.absence.dismissed = true
	w.absence.count(1, interactive)
	for w.busy && w.absence.holds() {
		w.changed.Wait()
	}
	shells := w.ready
	w.ready = nil
	w.mu.Unlock()
	var ending sync.WaitGroup
	for _, shell := range shells {
		ending.Go(func() { a.discardShell(shell) })
	}
	ending.Wait()
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.absence.count(-1, interactive)
		if w.absence.commands == 0 && w.works != nil {
			w.absence.dismissed = false
			w.timer.Reset(replenishDelay)
		}
	}
}
