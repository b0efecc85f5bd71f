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

	// mu is held for a whole request, so a new server's list waits for the spawn that its dead predecessor asked for.
	mu sync.Mutex
	// held has the descriptors of each sandbox, by its machine's id.
	held map[string][]int
	// servers counts the open connections.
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
		}
		if err != nil {
			return fmt.Errorf("accept: %w", err)
		}
		server, err := protocol.NewConn(fd)
		if err != nil {
			continue // The server sees its connection close.
		}
		l.addServer()
		go l.serve(server)
	}
}

func (l *launcher) addServer() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.servers++
}

func (l *launcher) removeServer() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.servers--
	if l.servers == 0 && len(l.held) == 0 {
		os.Exit(0)
	}
}

func (l *launcher) serve(server *protocol.Conn) {
	defer server.Close()
	defer l.removeServer()
	for {
		var request protocol.LauncherRequest
		fds, err := server.Receive(&request)
		if err != nil {
			return
		}
		if err := l.handle(server, &request, fds); err != nil {
			return
		}
	}
}

// handle returns an error only if the server cannot be answered.
func (l *launcher) handle(server *protocol.Conn, request *protocol.LauncherRequest, fds []int) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case request.Version != protocol.Version:
		// It is refused below.
	case request.Op == protocol.OpSpawn && l.held[request.ID] == nil:
		return l.spawnLocked(server, request)
	case request.Op == protocol.OpHold && len(fds) == protocol.HeldFiles:
		protocol.CloseAll(l.held[request.ID])
		l.held[request.ID] = fds
		return server.Send(protocol.LauncherReply{})
	case request.Op == protocol.OpRelease:
		protocol.CloseAll(l.held[request.ID])
		delete(l.held, request.ID)
		return server.Send(protocol.LauncherReply{})
	case request.Op == protocol.OpList:
		return l.listLocked(server)
	}
	protocol.CloseAll(fds)
	return server.Send(protocol.LauncherReply{Error: fmt.Sprintf("unknown request %q of version %d", request.Op, request.Version)})
}

func (l *launcher) spawnLocked(server *protocol.Conn, request *protocol.LauncherRequest) error {
	files, err := l.jail.spawn(request)
	if err != nil {
		return server.Send(protocol.LauncherReply{Error: err.Error()})
	}
	l.held[request.ID] = files[:protocol.HeldFiles]
	defer protocol.CloseAll(files[protocol.HeldFiles:])
	return server.Send(protocol.LauncherReply{ID: request.ID}, files...)
}

func (l *launcher) listLocked(server *protocol.Conn) error {
	for id, files := range l.held {
		if err := server.Send(protocol.LauncherReply{ID: id}, files...); err != nil {
			return err
		}
	}
	return server.Send(protocol.LauncherReply{})
}
