package protocol

import (
	"errors"
	"fmt"
)

// Handler carries out a request, and takes its files over. It keeps those that it returns.
type Handler func(request *SentryRequest, fds []int, reply *SentryReply) ([]int, error)

// Serve is a sentry's end of its control socket. It returns once neither a server nor
// a launcher is left, and so nothing can reach the sandbox again.
//
// volumes is given the socket of each OpMount, or -1, ahead of its turn: a save that the last server asked for may be waiting for one.
func Serve(neverExecs bool, volumes func(fd int, expected bool), handle Handler) error {
	control, err := NewConn(ControlFD)
	if err != nil {
		return err
	}
	control.NeverExecs = neverExecs
	return serve(control, volumes, handle)
}

func serve(control *Conn, volumes func(fd int, expected bool), handle Handler) (err error) {
	type received struct {
		SentryRequest
		fds []int
		err error
	}
	requests := make(chan received, 16)
	go func() {
		for next := (received{}); next.err == nil; requests <- next {
			next = received{}
			next.fds, next.err = control.Receive(&next.SentryRequest)
			if next.err == nil && next.Version == Version && next.Op == OpMount && len(next.fds) <= 1 {
				volumes(append(next.fds, -1)[0], len(next.Mounts) > 0)
				next.fds = nil
			}
		}
	}()
	for err == nil {
		next := <-requests
		if err = next.err; err != nil {
			break
		}
		reply := SentryReply{Serial: next.Serial}
		var files []int
		if next.Version != Version {
			CloseAll(next.fds)
			reply.Error = fmt.Sprintf("unknown request %q of version %d", next.Op, next.Version)
		} else if files, err = handle(&next.SentryRequest, next.fds, &reply); err != nil {
			reply.Error = fmt.Sprintf("%.2000s", err)
		}
		err = control.Send(reply, files...)
		if errors.Is(err, errTooLarge) { // Only the request fails, and the sandbox lives on.
			err = control.Send(SentryReply{Serial: next.Serial, Error: err.Error()})
		}
	}
	return fmt.Errorf("control socket: %w", err)
}
