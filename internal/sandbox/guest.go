package sandbox

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"strings"
	"time"

	"ramet/internal/guest"
	"ramet/internal/guest/client"
	"ramet/internal/sys/errdefs"
)

// Guest is the way into a running sandbox.
type Guest struct {
	*client.Client
	manager  *Manager
	instance *instance
	env      map[string]string
	history  bool
}

// Guest returns the way into a sandbox, which it resumes if need be. Pass the
// errors of its calls through Explain.
func (m *Manager) Guest(ctx context.Context, project, id string) (*Guest, error) {
	return m.guest(ctx, project, id, true)
}

// RunningGuest is Guest for a caller that may not resume it.
func (m *Manager) RunningGuest(ctx context.Context, project, id string) (*Guest, error) {
	return m.guest(ctx, project, id, false)
}

func (m *Manager) guest(ctx context.Context, project, id string, wake bool) (*Guest, error) {
	id, err := m.resolve(ctx, project, id)
	if err != nil {
		return nil, err
	}
	in := m.instanceOf(project, id)
	for ; in == nil || in.pausing.Load(); in = m.instanceOf(project, id) {
		if wake {
			_, err = m.Resume(ctx, project, id, ResumeRequest{cause: Used})
		} else {
			var record Record
			if record, err = m.arrive(ctx, project, id); err == nil && record.State == Paused {
				err = record.endedError()
			}
		}
		if err != nil {
			return nil, err
		}
	}
	select {
	case <-in.connected:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	m.mu.Lock()
	g := &Guest{Client: in.agent, manager: m, instance: in, env: in.record.commandEnv(), history: in.record.History.Steps > 0}
	m.mu.Unlock()
	if g.history {
		if in.awaitTurn(); m.instanceOf(project, id) != in {
			return m.guest(ctx, project, id, wake)
		}
	}
	if g.Client == nil || g.Err() != nil {
		return nil, g.whyGone()
	}
	g.Touch()
	g.ChargeTo(m.config.Buffers.Of(project))
	return g, nil
}

// Explain turns the error of a broken channel into the reason why the sandbox ended.
// It also says so if the sandbox's disk is not full, but its project has no more room on the host's.
func (g *Guest) Explain(err error) error {
	if errdefs.Is(err, errdefs.NoSpace) {
		return g.explainNoSpace(err)
	}
	if broken := g.Err(); err == nil || broken == nil || !errors.Is(err, broken) {
		return err
	}
	return g.whyGone()
}

func (g *Guest) explainNoSpace(err error) error {
	const oneWrite = 1 << 20
	disk, project := g.manager.config.Disk, g.instance.project
	if use := disk.Use(project); use.Room() > use.Floor()/16+oneWrite { // The machine has only nearly this floor.
		return err
	}
	return disk.Refusal(project, "the sandbox's files")
}

func (g *Guest) whyGone() error {
	select {
	case <-g.instance.ended:
		return g.instance.endedError()
	case <-g.manager.ctx.Done():
		return errStopping
	}
}

// Limits on a command. Linux takes no longer argument.
const (
	MaxArgumentBytes = 128<<10 - 1
	MaxTimeout       = MaxTTL
)

// Prepare checks a command, and gives it its id and the sandbox's variables.
// With an idempotency key, starting it a second time finds the first. Anything
// else that tells one request from another goes in also.
func (g *Guest) Prepare(command *guest.Command, idempotencyKey string, also any) error {
	if err := checkCommand(command); err != nil {
		return err
	}
	command.ID, command.Fingerprint = processID("p", idempotencyKey, []any{command, also})
	if len(g.env) > 0 {
		own := command.Env
		command.Env = maps.Clone(g.env)
		maps.Copy(command.Env, own)
	}
	return nil
}

// processID returns a new id, or with a key the same one each time, and the request's fingerprint.
func processID(prefix, idempotencyKey string, request any) (id, mark string) {
	if idempotencyKey == "" {
		return prefix + strings.ToLower(rand.Text()[:19]), ""
	}
	return prefix + fingerprint(idempotencyKey)[:19], fingerprint(request)
}

func checkCommand(command *guest.Command) error {
	if (command.Line == "") == (len(command.Argv) == 0) {
		return errdefs.Field("command", "give either a shell line here, or a program and its arguments in argv")
	}
	if len(command.Argv) == 0 {
		command.Argv = nil
	} else if command.Argv[0] == "" {
		return errdefs.Field("argv", "the program's name is empty")
	}
	for field, texts := range map[string][]string{"command": {command.Line}, "argv": command.Argv, "cwd": {command.Dir}, "user": {command.User}} {
		size := 0
		for _, text := range texts {
			if size += len(text); strings.ContainsRune(text, 0) {
				return errdefs.Field(field, "holds a NUL byte")
			}
		}
		if size > MaxArgumentBytes {
			return errdefs.Field(field, "takes %d bytes, and the limit is %d; write a file and run that", size, MaxArgumentBytes)
		}
	}
	if err := cmp.Or(within("tag", len(command.Tag), 0, 200), within("timeout_ms", int(command.TimeoutMS), 0, int(MaxTimeout/time.Millisecond))); err != nil {
		return err
	}
	return checkEnv(command.Env)
}
