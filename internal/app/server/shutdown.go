package server

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"ramet/internal/sandbox"
)

// lastSaveLimit is how long a restart is held up by saves that have not begun.
const lastSaveLimit = 20 * time.Second

// shutdownHook is work that a server does after it is asked to stop, while all its parts still run.
type shutdownHook struct{ run atomic.Pointer[func()] }

func (h *shutdownHook) set(run func()) { h.run.Store(&run) }

// delay returns a context that ends once parent has ended and the hook, if one is set by then, has returned.
func (h *shutdownHook) delay(parent context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(parent))
	stopWatching := context.AfterFunc(parent, func() {
		if run := h.run.Load(); run != nil {
			(*run)()
		}
		cancel()
	})
	return ctx, func() {
		stopWatching()
		cancel()
	}
}

// saveSandboxes pauses all sandboxes if their processes are about to end. Otherwise they run on, and only the persistent ones are saved.
func (s *server) saveSandboxes(ctx context.Context) {
	// Whoever reads the log may have been stopped first, and a write to that pipe would end the server.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	if s.options.SaveOnStop || hostIsGoingDown(ctx) {
		s.pauseAll(ctx)
		return
	}
	ctx, cancel := context.WithTimeout(ctx, lastSaveLimit)
	defer cancel()
	s.engine.Autosave.SaveAll(ctx)
}

func (s *server) pauseAll(ctx context.Context) {
	s.log.Info("saving the sandboxes")
	s.deployment.evacuate(ctx)
	// The host may not wait for all sandboxes, so the persistent ones go first.
	const why = "its server was stopping"
	persistentErr := s.engine.Lifecycle.PauseAll(ctx, func(r sandbox.Record) bool { return r.IsPersistent() }, why)
	othersErr := s.engine.Lifecycle.PauseAll(ctx, func(r sandbox.Record) bool { return !r.IsPersistent() }, why)
	if err := errors.Join(persistentErr, othersErr); err != nil {
		s.log.Error("some sandboxes could not be paused", "error", err)
	}
}

// hostIsGoingDown reports whether the sandboxes' processes are about to end with the server's, however the server was started.
func hostIsGoingDown(ctx context.Context) bool {
	if os.Getpid() == 1 { // A container ends with its first process.
		return true
	}
	if outputOf(ctx, "systemctl", "is-system-running") == "stopping" {
		return true
	}
	// Without systemd, the run level to halt is 0, and the one to reboot is 6.
	levels := outputOf(ctx, "runlevel")
	return strings.HasSuffix(levels, " 0") || strings.HasSuffix(levels, " 6")
}

// outputOf is empty if the host lacks the program.
// A shutdown signals every process of a session several times, so a program that a signal has ended is run again.
func outputOf(ctx context.Context, program string, args ...string) string {
	const maxTries = 5
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	for range maxTries {
		output, err := exec.CommandContext(ctx, program, args...).Output()
		// An exit status is no failure here, since systemctl gives one unless all is well.
		if !wasSignalled(err) {
			return strings.TrimSpace(string(output))
		}
	}
	return ""
}

func wasSignalled(err error) bool {
	exit, ok := errors.AsType[*exec.ExitError](err)
	return ok && !exit.Exited()
}
