package session

import (
	"bytes"
	"context"
	"io"
	"sync"

	"ramet/internal/guest"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// The methods here stand in for the client's, so that no protocol can change a sandbox behind its history's back.

// KeepChanges records a step if the files have changed since the last. It comes before anything that could destroy them.
func (s *Session) KeepChanges() {
	if s.hasHistory {
		s.service.History.BeforeProgram(s.instance)
	}
}

// RecordStep records a step in the background. The sandbox's next request waits for it.
func (s *Session) RecordStep(step sandbox.Step) {
	s.service.History.RecordSoon(s.instance, step)
}

// Write replaces a file with data, or on any error leaves it as it was.
func (s *Session) Write(ctx context.Context, request guest.FileRequest, data io.Reader) (guest.FileInfo, error) {
	s.keepChangesTo(ctx, request)
	return s.noteEdit(s.agent.Write(ctx, request, data))
}

// Unpack extracts a tar archive into a directory.
func (s *Session) Unpack(ctx context.Context, request guest.FileRequest, data io.Reader) (guest.FileInfo, error) {
	s.keepChangesTo(ctx, request)
	return s.noteEdit(s.agent.Unpack(ctx, request, data))
}

// MakeDir makes a directory and its parents.
func (s *Session) MakeDir(ctx context.Context, request guest.FileRequest) (guest.FileInfo, error) {
	return s.noteEdit(s.agent.MakeDir(ctx, request))
}

// Move renames a file or a directory.
func (s *Session) Move(ctx context.Context, request guest.FileRequest) (guest.FileInfo, error) {
	replaced := request
	replaced.Path = request.Destination
	s.keepChangesTo(ctx, replaced)
	return s.noteEdit(s.agent.Move(ctx, request))
}

// Remove removes a file or a directory.
func (s *Session) Remove(ctx context.Context, request guest.FileRequest) error {
	s.keepChangesTo(ctx, request)
	err := s.agent.Remove(ctx, request)
	_, err = s.noteEdit(guest.FileInfo{Path: request.Path}, err)
	return err
}

func (s *Session) noteEdit(info guest.FileInfo, err error) (guest.FileInfo, error) {
	if err == nil && s.hasHistory {
		s.service.History.NoteEdit(s.instance, info.Path)
	}
	return info, err
}

// keepChangesTo comes before a call that removes or overwrites a path.
func (s *Session) keepChangesTo(ctx context.Context, request guest.FileRequest) {
	if !s.hasHistory {
		return
	}
	info, err := s.Stat(ctx, guest.FileRequest{Path: request.Path, User: request.User, Privileged: request.Privileged})
	if errdefs.Is(err, errdefs.NotFound) {
		return
	}
	s.service.History.BeforeOverwrite(s.instance, info)
}

// Input copies data to a process's standard input.
func (s *Session) Input(ctx context.Context, request guest.Input, data io.Reader) error {
	if !s.hasHistory {
		return s.agent.Input(ctx, request, data)
	}
	isTerminal := sync.OnceValue(func() bool {
		found, err := s.Processes(ctx, request.ID)
		return err == nil && found[0].Terminal
	})
	return s.agent.Input(ctx, request, &watchedInput{session: s, process: request.ID, data: data, isTerminal: isTerminal})
}

// watchedInput takes input for a command where that is likely, as for a line in a terminal.
type watchedInput struct {
	session    *Session
	process    string
	data       io.Reader
	isTerminal func() bool
}

func (w *watchedInput) Read(p []byte) (int, error) {
	n, err := w.data.Read(p)
	switch {
	case n == 0:
	case !w.isTerminal():
		w.session.service.History.BeforePipedInput(w.session.instance, w.process)
	case bytes.ContainsAny(p[:n], "\r\n"):
		w.session.KeepChanges()
	}
	return n, err
}
