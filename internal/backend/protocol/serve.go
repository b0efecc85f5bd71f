package protocol

import (
	"errors"
	"fmt"
)

// Handler carries out a request, and takes its files over. It keeps those that it returns.
type Handler func(request *SentryRequest, fds []int, reply *SentryReply) ([]int, error)

// Server is a sentry's or a vmm's end of its control socket.
type Server struct {
	Handle Handler
	// ConnectVolumes is given the socket of each OpMount, or -1, and whether the request has any mounts.
	// It is called as the request arrives, since a save that the last server asked for may be waiting for a socket.
	ConnectVolumes func(fd int, expected bool)
	// NeverExecs is as in Conn.
	NeverExecs bool
}

// Serve answers one request at a time. It returns once neither a server nor a launcher is left, and so nothing can reach the sandbox again.
func (s Server) Serve() error {
	control, err := NewConn(ControlFD)
	if err != nil {
		return err
	}
	control.NeverExecs = s.NeverExecs
	return fmt.Errorf("control socket: %w", s.serve(control))
}

type receivedRequest struct {
	SentryRequest
	fds []int
	err error
}

// serve returns only with an error.
func (s Server) serve(control *Conn) error {
	requests := make(chan receivedRequest, 16)
	go s.receive(control, requests)
	for {
		request := <-requests
		if request.err != nil {
			return request.err
		}
		reply, files := s.answer(&request)
		err := control.Send(reply, files...)
		if errors.Is(err, errTooLarge) {
			// Only the request fails, and the sandbox lives on.
			err = control.Send(SentryReply{Serial: request.Serial, Error: err.Error()})
		}
		if err != nil {
			return err
		}
	}
}

func (s Server) receive(control *Conn, requests chan<- receivedRequest) {
	for {
		var request receivedRequest
		request.fds, request.err = control.Receive(&request.SentryRequest)
		if request.err != nil {
			requests <- request
			return
		}
		if request.Version == Version && request.Op == OpMount && len(request.fds) <= 1 {
			socket := -1
			if len(request.fds) == 1 {
				socket = request.fds[0]
			}
			s.ConnectVolumes(socket, len(request.Mounts) > 0)
			request.fds = nil
		}
		requests <- request
	}
}

func (s Server) answer(request *receivedRequest) (SentryReply, []int) {
	reply := SentryReply{Serial: request.Serial}
	if request.Version != Version {
		CloseAll(request.fds)
		reply.Error = fmt.Sprintf("unknown request %q of version %d", request.Op, request.Version)
		return reply, nil
	}
	files, err := s.Handle(&request.SentryRequest, request.fds, &reply)
	if err != nil {
		reply.Error = fmt.Sprintf("%.2000s", err)
	}
	return reply, files
}
