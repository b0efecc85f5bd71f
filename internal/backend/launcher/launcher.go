// Package launcher starts one runtime's sentries, and keeps their descriptors
// open while no server is running.
//
// It is what lets sandboxes outlive the server, so it does as little as it can,
// and never reads a byte that a sandbox wrote.
package launcher

import (
	"fmt"
	"os"
	"os/signal"
	"sync"

	"golang.org/x/sys/unix"

	"ramet/internal/backend/protocol"
)

type launcher struct {
	jail *jail

	mu      sync.Mutex
	held    map[string][]int
	servers int
}

// Run serves the socket at protocol.ListenerFD. It exits the process when it
// has neither a server nor a sandbox.
func Run(runtimeDir string) error {
	jail, err := newJail(runtimeDir)
	if err != nil {
		return err
	}
	unix.CloseOnExec(protocol.ListenerFD)
	l := &launcher{jail: jail, held: make(map[string][]int)}
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, unix.SIGCHLD)
	go func() {
		for range exits {
			jail.reap()
		}
	}()
	for {
		fd, _, err := unix.Accept4(protocol.ListenerFD, unix.SOCK_CLOEXEC)
		if err == unix.EINTR || err == unix.ECONNABORTED {
			continue
		} else if err != nil {
			return fmt.Errorf("accept: %w", err)
		}
		if server, err := protocol.NewConn(fd); err == nil {
			l.mu.Lock()
			l.servers++
			l.mu.Unlock()
			go l.serve(server)
		}
	}
}

func (l *launcher) serve(server *protocol.Conn) {
	defer server.Close()
	for {
		var request protocol.LauncherRequest
		fds, err := server.Receive(&request)
		// One request at a time: a new server's list waits for the spawn that its dead predecessor asked for.
		l.mu.Lock()
		if err != nil || l.handle(server, &request, fds) != nil {
			if l.servers--; l.servers == 0 && len(l.held) == 0 {
				os.Exit(0)
			}
			l.mu.Unlock()
			return
		}
		l.mu.Unlock()
	}
}

// handle returns an error only if the server cannot be answered.
func (l *launcher) handle(server *protocol.Conn, request *protocol.LauncherRequest, fds []int) error {
	switch {
	case request.Version != protocol.Version:
	case request.Op == protocol.OpSpawn && l.held[request.ID] == nil:
		files, err := l.jail.spawn(request)
		if err != nil {
			return server.Send(protocol.LauncherReply{Error: err.Error()})
		}
		l.held[request.ID] = files[:protocol.HeldFiles]
		defer protocol.CloseAll(files[protocol.HeldFiles:])
		return server.Send(protocol.LauncherReply{ID: request.ID}, files...)
	case request.Op == protocol.OpHold && len(fds) == protocol.HeldFiles:
		protocol.CloseAll(l.held[request.ID])
		l.held[request.ID] = fds
		return server.Send(protocol.LauncherReply{})
	case request.Op == protocol.OpRelease:
		protocol.CloseAll(l.held[request.ID])
		delete(l.held, request.ID)
		return server.Send(protocol.LauncherReply{})
	case request.Op == protocol.OpList:
		for id, files := range l.held {
			if err := server.Send(protocol.LauncherReply{ID: id}, files...); err != nil {
				return err
			}
		}
		return server.Send(protocol.LauncherReply{})
	}
	protocol.CloseAll(fds)
	return server.Send(protocol.LauncherReply{Error: fmt.Sprintf("unknown request %q of version %d", request.Op, request.Version)})
}
