// Package agent is PID 1 of a sandbox. It runs commands and moves files for the
// host, and is trusted with nothing: every limit that protects the host or
// another sandbox is enforced outside.
package agent

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"ramet/internal/guest"
	"ramet/internal/guest/reseed"
	"ramet/internal/guest/wire"
	"ramet/internal/sys/errdefs"
)

type agent struct {
	accounts     accounts
	identity     identity
	groups       cgroups
	reaper       *reaper
	shell        waitingShell
	processes    processTable
	interpreters interpreters
	ends         unseenEnds
	trust        trustStore
	watches      keptWatches
	activity     activity
	// hookAllPrograms is as in guest.Setup.
	hookAllPrograms bool
}

// Run serves the host for as long as the channel lasts. Its descriptors should
// be non-blocking, so that waiting for the host takes no thread.
func Run() error {
	if os.Getpid() != 1 {
		return errors.New("the agent runs only as the first process of a sandbox")
	}
	ignoreSignals()
	a := &agent{reaper: newReaper(), ends: make(unseenEnds, 64)}
	a.watches.byID = make(map[string]*keptWatch)
	a.reaper.onOrphan = a.groups.removeEmptied
	go a.reaper.run()
	unix.CloseOnExec(guest.ChannelInFD)
	unix.CloseOnExec(guest.ChannelOutFD)
	return wire.Serve(os.NewFile(guest.ChannelInFD, "from host"), os.NewFile(guest.ChannelOutFD, "to host"), a.handle)
}

// ignoreSignals gives signals their default action, which for PID 1 is nothing.
// Unlike SIG_IGN that is not inherited, and each child is spared resetting a handler.
func ignoreSignals() {
	var defaultAction [4]uint64
	signal.Ignore(unix.SIGSEGV, unix.SIGBUS, unix.SIGFPE) // When sent by a process. Their handlers stay.
	const lastSignal = 64
	for number := unix.Signal(1); number <= lastSignal; number++ {
		// The runtime needs these for faults, preemption and calls on all threads.
		if !slices.Contains([]unix.Signal{unix.SIGSEGV, unix.SIGBUS, unix.SIGFPE, unix.SIGURG, 33}, number) {
			signal.Ignore(number)
			_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(number), uintptr(unsafe.Pointer(&defaultAction)), 0, 8, 0, 0)
		}
	}
}

func (a *agent) handle(method wire.Tag, request []byte, stream *wire.Stream) error {
	if slices.Contains(changingMethods, method) {
		a.activity.note()
		defer a.activity.note()
	}
	return classify(a.route(method)(request, stream))
}

type handler func(request []byte, stream *wire.Stream) error

func (a *agent) route(method wire.Tag) handler {
	switch method {
	case guest.MethodPrepare:
		return decoded(a.prepare)
	case guest.MethodIdentify:
		return decoded(a.identify)
	case guest.MethodStart:
		return decoded(a.start)
	case guest.MethodAttach:
		return decoded(a.attach)
	case guest.MethodProcesses:
		return decoded(a.listProcesses)
	case guest.MethodSignal:
		return decoded(a.signal)
	case guest.MethodCancel:
		return decoded(a.cancel)
	case guest.MethodResize:
		return decoded(a.resize)
	case guest.MethodInput:
		return decoded(a.input)
	case guest.MethodRunCode:
		return decoded(a.runCode)
	case guest.MethodContexts:
		return decoded(a.contexts)
	case guest.MethodWarmUp:
		return decoded(func(code *string, _ *wire.Stream) error { return a.preload(*code) })
	case guest.MethodHasPrograms:
		return decoded(a.hasPrograms)
	case guest.MethodEnds:
		return decoded(a.sendEnds)
	case guest.MethodActive:
		return decoded(a.sendActive)
	case guest.MethodDropSetuid:
		return decoded(dropSetuid)
	case guest.MethodApply:
		return decoded(a.apply)
	case guest.MethodDial:
		return decoded(dial)
	case guest.MethodTrust:
		return decoded(a.trust.add)
	case guest.MethodKeepWatch:
		return decoded(func(request *guest.FileRequest, stream *wire.Stream) error {
			return a.runFileOperation(a.watches.keep, request, stream)
		})
	case guest.MethodTakeEvents:
		return decoded(a.watches.take)
	case guest.MethodEndWatch:
		return decoded(a.watches.end)
	}
	if operation, ok := fileOperations[method]; ok {
		return decoded(func(request *guest.FileRequest, stream *wire.Stream) error {
			return a.runFileOperation(operation, request, stream)
		})
	}
	return func([]byte, *wire.Stream) error {
		return errdefs.New(errdefs.Conflict, "this sandbox was started by an older version, which lacks method %d", method)
	}
}

func decoded[Request any](handle func(*Request, *wire.Stream) error) handler {
	return func(raw []byte, stream *wire.Stream) error {
		request := new(Request)
		if err := json.Unmarshal(raw, request); err != nil {
			return err
		}
		return handle(request, stream)
	}
}

// prepare does the work that every sandbox of a template would otherwise repeat.
func (a *agent) prepare(setup *guest.Setup, _ *wire.Stream) error {
	a.accounts.defaults = setup.Defaults
	prepareImage(&a.accounts)
	if err := a.groups.prepare(setup.MaxProcesses); err != nil {
		return fmt.Errorf("cgroups: %w", err)
	}
	if err := a.identity.prepare(); err != nil {
		return fmt.Errorf("identity files: %w", err)
	}
	if err := reseed.Install(); err != nil {
		return fmt.Errorf("hooks: %w", err)
	}
	a.hookAllPrograms = setup.HookAllPrograms
	if setup.Preload != "" {
		if err := a.preload(setup.Preload); err != nil {
			return err
		}
	}
	a.prepareShell()
	return nil
}

// classify gives the guest kernel's errors their classes.
func classify(err error) error {
	errno, ok := errors.AsType[syscall.Errno](err)
	if !ok || !errdefs.Is(errdefs.From(err), errdefs.Internal) {
		return err
	}
	code := errdefs.Invalid
	switch {
	case errno == unix.ENOSPC || errno == unix.EDQUOT:
		code = errdefs.NoSpace
	case errno == unix.ENOENT:
		code = errdefs.NotFound
	case errors.Is(errno, fs.ErrExist) || errno == unix.EBUSY:
		code = errdefs.Conflict
	case errors.Is(errno, fs.ErrPermission) || errno == unix.EROFS:
		code = errdefs.PermissionDenied
	case errno == unix.EMFILE || errno == unix.ENFILE || errno == unix.ENOMEM || errno == unix.EAGAIN:
		code = errdefs.LimitReached
	case errno == unix.E2BIG || errno == unix.EFBIG:
		code = errdefs.TooLarge
	}
	return errdefs.New(code, "%v", err)
}
