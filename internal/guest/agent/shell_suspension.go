package agent

import (
	"slices"
	"strings"
	"sync"

	"ramet/internal/guest"
)

// suspension says why no shell may be started.
//
// A waiting shell is a process of its user, in its working directory. Root would trip over it: usermod and
// userdel refuse a user who has a process, and umount a directory that is in use. So the pool is emptied for root.
type suspension struct {
	// commands counts the running commands that the pool was emptied for, and interactive those of them that read input.
	commands, interactive int
	// suspended is cleared by the end of the last of them. The user's next command clears it too, or a
	// daemon of root's would slow down every command. An interactive command keeps the shells away
	// all the same, since it is given its work later.
	suspended bool
}

func (s *suspension) holds() bool { return s.suspended || s.interactive > 0 }

func (s *suspension) count(command *guest.Command, more int) {
	s.commands += more
	if command.Stdin || command.Terminal != nil {
		s.interactive += more
	}
}

// namesAccountTool tells a command that may become root by itself, for such a purpose.
func namesAccountTool(text string) bool {
	return strings.Contains(text, "usermod") || strings.Contains(text, "userdel") || strings.Contains(text, "deluser")
}

// suspendFor ends the waiting shells if they could be in a command's way. The caller calls resume at the command's end.
func (w *shellPool) suspendFor(command *guest.Command) (resume func()) {
	if !w.conflictsWith(command) {
		return func() {}
	}
	var ending sync.WaitGroup
	for _, shell := range w.suspend(command) {
		ending.Go(func() { w.discard(shell) })
	}
	ending.Wait()
	return func() { w.resume(command) }
}

func (w *shellPool) conflictsWith(command *guest.Command) bool {
	return namesAccountTool(command.Line) || slices.ContainsFunc(command.Argv, namesAccountTool) || w.isRootBesideUser(command.User)
}

// isRootBesideUser reports whether a user is root, while the waiting shells are another user's.
func (w *shellPool) isRootBesideUser(user string) bool {
	if user == "" {
		return false
	}
	who, err := w.accounts.lookup(user)
	if err != nil || who.uid != 0 {
		return false
	}
	usual, err := w.accounts.lookup("")
	return err == nil && usual.uid != 0
}

// suspend empties the pool, and returns the shells for the caller to discard.
func (w *shellPool) suspend(command *guest.Command) []*readyShell {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.suspension.suspended = true
	w.suspension.count(command, 1)
	for w.busy && w.suspension.holds() {
		w.changed.Wait()
	}
	shells := w.ready
	w.ready = nil
	return shells
}

func (w *shellPool) resume(command *guest.Command) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.suspension.count(command, -1)
	if w.suspension.commands == 0 && w.works != nil {
		w.suspension.suspended = false
		w.timer.Reset(replenishDelay)
	}
}
