package sandbox

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"time"

	"ramet/internal/guest"
	"ramet/internal/sys/errdefs"
)

// These methods stand in for the client's, so that no protocol can change a sandbox behind its history's back.

// Start starts a command, and returns without its output.
func (g *Guest) Start(ctx context.Context, command guest.Command) (guest.Process, error) {
	g.keepChanges(always)
	return g.Client.Start(ctx, command)
}

// Write replaces a file with data, or on any error leaves it as it was.
func (g *Guest) Write(ctx context.Context, request guest.FileRequest, data io.Reader) (guest.FileInfo, error) {
	g.keepChangesTo(ctx, request)
	return g.noteEdit(g.Client.Write(ctx, request, data))
}

// Unpack extracts a tar archive into a directory.
func (g *Guest) Unpack(ctx context.Context, request guest.FileRequest, data io.Reader) (guest.FileInfo, error) {
	g.keepChangesTo(ctx, request)
	return g.noteEdit(g.Client.Unpack(ctx, request, data))
}

// MakeDir makes a directory and its parents.
func (g *Guest) MakeDir(ctx context.Context, request guest.FileRequest) (guest.FileInfo, error) {
	return g.noteEdit(g.Client.MakeDir(ctx, request))
}

// Move renames a file or a directory.
func (g *Guest) Move(ctx context.Context, request guest.FileRequest) (guest.FileInfo, error) {
	replaced := request
	replaced.Path = request.Destination
	g.keepChangesTo(ctx, replaced)
	return g.noteEdit(g.Client.Move(ctx, request))
}

// Remove removes a file or a directory.
func (g *Guest) Remove(ctx context.Context, request guest.FileRequest) error {
	g.keepChangesTo(ctx, request)
	_, err := g.noteEdit(guest.FileInfo{Path: request.Path}, g.Client.Remove(ctx, request))
	return err
}

func (g *Guest) noteEdit(info guest.FileInfo, err error) (guest.FileInfo, error) {
	if err == nil && g.history {
		g.instance.unstepped.add(info.Path)
	}
	return info, err
}

// keepChangesTo comes before a call that removes or overwrites a path. A file that the last step has needs no other.
func (g *Guest) keepChangesTo(ctx context.Context, request guest.FileRequest) {
	if !g.history {
		return
	}
	info, err := g.Stat(ctx, guest.FileRequest{Path: request.Path, User: request.User, Privileged: request.Privileged})
	if errdefs.Is(err, errdefs.NotFound) {
		return
	}
	g.keepChanges(func(last Step) bool {
		// An older agent gives only the time that a program can set.
		return info.Type != guest.Regular || last.Snapshot == "" || !cmp.Or(info.ChangedAt, info.ModifiedAt).Before(last.savedAt)
	})
}

// Input copies data to a process's standard input.
func (g *Guest) Input(ctx context.Context, request guest.Input, data io.Reader) error {
	if g.history {
		data = &watchedInput{ctx: ctx, guest: g, process: request.ID, data: data}
	}
	return g.Client.Input(ctx, request, data)
}

// watchedInput takes input for a command where that is likely: a line in a terminal. What goes
// through a pipe may be an encrypted shell or an endless upload, so there only a pause tells.
type watchedInput struct {
	ctx     context.Context
	guest   *Guest
	process string
	data    io.Reader
	// isTerminal is nil until it is needed.
	isTerminal *bool
}

const (
	// inputPause is longer than those in an upload, and shorter than it takes to think of a command.
	inputPause = time.Second
	// inputStepGap keeps a chatty session beside a growing log from pushing every other step out at once.
	inputStepGap = 10 * time.Second
)

func (w *watchedInput) Read(p []byte) (int, error) {
	n, err := w.data.Read(p)
	if n == 0 {
		return n, err
	}
	changes := &w.guest.instance.unstepped
	switch afterPause := changes.noteInput(w.process, time.Now()); {
	case w.inTerminal():
		if bytes.ContainsAny(p[:n], "\r\n") {
			w.guest.keepChanges(always)
		}
	case changes.hasPaths():
		w.guest.keepChanges(always)
	case afterPause:
		w.guest.keepChanges(func(Step) bool { return changes.allowInputStep(time.Now()) })
	}
	return n, err
}

func (w *watchedInput) inTerminal() bool {
	if w.isTerminal == nil {
		found, err := w.guest.Processes(w.ctx, w.process)
		w.isTerminal = new(err == nil && found[0].Terminal)
	}
	return *w.isTerminal
}

// noteInput reports whether it follows a pause. A process's first belongs to its start.
func (u *unstepped) noteInput(process string, at time.Time) bool {
	const mostProcesses = 64
	u.mu.Lock()
	defer u.mu.Unlock()
	before, known := u.inputAt[process]
	if u.inputAt == nil || (!known && len(u.inputAt) >= mostProcesses) {
		u.inputAt = make(map[string]time.Time)
	}
	u.inputAt[process] = at
	return known && at.Sub(before) >= inputPause
}

func (u *unstepped) allowInputStep(at time.Time) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	if at.Sub(u.inputStepAt) < inputStepGap {
		return false
	}
	u.inputStepAt = at
	return true
}
