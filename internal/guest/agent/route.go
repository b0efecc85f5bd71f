package agent

import (
	"encoding/json"
	"errors"
	"io/fs"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"ramet/internal/guest"
	"ramet/internal/guest/wire"
	"ramet/internal/sys/errdefs"
)

func (a *agent) handle(method wire.Tag, request []byte, stream *wire.Stream) error {
	if slices.Contains(changingMethods, method) {
		a.activity.note()
		defer a.activity.note()
	}
	handle := a.route(method)
	return a.imageFailures.blame(method, func() error { return classify(handle(request, stream)) })
}

type handler func(request []byte, stream *wire.Stream) error

func (a *agent) route(method wire.Tag) handler {
	switch method {
	case guest.MethodPrepare:
		return decoded(a.prepare)
	case guest.MethodIdentify:
		return decoded(a.identify)
	case guest.MethodLimitProcesses:
		return decoded(a.limitProcesses)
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
	case guest.MethodCheckImage:
		return decoded(a.imageFailures.check)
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
