// Package session is the way into a running sandbox: its commands, code, files and ports.
// It checks what callers send, keeps the sandbox's history informed, and turns a broken channel into the reason for it.
package session

import (
	"context"
	"errors"
	"io"

	"ramet/internal/guest"
	"ramet/internal/guest/client"
	"ramet/internal/project/fairshare"
	"ramet/internal/sandbox"
	"ramet/internal/sandbox/admission"
	"ramet/internal/sandbox/history"
	"ramet/internal/sandbox/instance"
	"ramet/internal/sandbox/lifecycle"
	"ramet/internal/sandbox/tasks"
	"ramet/internal/storage/spool"
	"ramet/internal/sys/errdefs"
)

// Config is what a Service is made from.
type Config struct {
	Sandboxes *instance.Registry
	Lifecycle *lifecycle.Manager
	History   *history.Recorder
	Gateway   sandbox.Gateway
	Disk      *fairshare.Disk
	Buffers   *fairshare.Buffers
	Spool     *spool.Dir
	Limits    sandbox.Limits
}

// Service opens sessions, and owns the throttle that their commands share.
type Service struct {
	Config
	throttle *throttle
}

// New returns a service.
func New(config Config) *Service {
	return &Service{Config: config, throttle: &throttle{slots: tasks.NewSlots(config.Limits.CPUs + 1)}}
}

// Passthrough has the agent's calls that a session passes on as they are.
type Passthrough interface {
	NewAllowance() *client.Allowance

	Stat(ctx context.Context, request guest.FileRequest) (guest.FileInfo, error)
	List(ctx context.Context, request guest.FileRequest, allowance *client.Allowance) ([]guest.FileInfo, error)
	Read(ctx context.Context, request guest.FileRequest) (io.ReadCloser, error)
	Pack(ctx context.Context, request guest.FileRequest) (io.ReadCloser, error)
	// Apply must follow Session.KeepChanges, if the sandbox may have a history.
	Apply(ctx context.Context, write func(client.Editor) error) error

	Watch(ctx context.Context, request guest.FileRequest) (*client.Watcher, error)
	KeepWatch(ctx context.Context, request guest.FileRequest) error
	TakeEvents(ctx context.Context, watcher string, allowance *client.Allowance) ([]guest.FileEvent, error)
	EndWatch(ctx context.Context, watcher string) error

	Processes(ctx context.Context, id string) ([]guest.Process, error)
	Select(ctx context.Context, selector guest.Selector) ([]guest.Process, error)
	Signal(ctx context.Context, request guest.Signal) error
	Resize(ctx context.Context, request guest.Resize) error
	DropSetuid(ctx context.Context) error
}

// Session is one request's connection to a sandbox. It needs no closing. Pass the errors of its calls through Explain.
type Session struct {
	Passthrough
	agent      *client.Client
	service    *Service
	instance   *instance.Instance
	env        map[string]string
	hasHistory bool
}

// Open resumes the sandbox if need be.
func (s *Service) Open(ctx context.Context, project, id string) (*Session, error) {
	return s.openForCaller(ctx, project, id, s.Lifecycle.ResumeForUse)
}

// OpenBuildStep is the only way into the sandbox of a build's step. It is for that build alone.
func (s *Service) OpenBuildStep(ctx context.Context, project, id string) (*Session, error) {
	return s.open(ctx, project, id, s.Lifecycle.ResumeForUse)
}

// OpenRunning is Open for a caller that may not resume the sandbox. It still waits for a migration.
func (s *Service) OpenRunning(ctx context.Context, project, id string) (*Session, error) {
	return s.openForCaller(ctx, project, id, s.requireRunning)
}

// starter returns once a sandbox runs, or else says why it does not.
type starter func(ctx context.Context, project, id string) (sandbox.Record, error)

func (s *Service) openForCaller(ctx context.Context, project, id string, makeRunning starter) (*Session, error) {
	opened, err := s.open(ctx, project, id, makeRunning)
	if err != nil {
		return nil, err
	}
	record := opened.instance.Record()
	if err := record.RefuseBuildStep(); err != nil {
		return nil, err
	}
	return opened, nil
}

func (s *Service) requireRunning(ctx context.Context, project, id string) (sandbox.Record, error) {
	record, err := s.Lifecycle.ResumeIfMigrating(ctx, project, id, admission.Wait)
	if err == nil && record.State == sandbox.Paused {
		return record, record.NotRunningError()
	}
	return record, err
}

// open calls makeRunning for as long as the sandbox has no instance that will stay.
func (s *Service) open(ctx context.Context, project, idOrName string, makeRunning starter) (*Session, error) {
	id, err := s.Sandboxes.Resolve(ctx, project, idOrName)
	if err != nil {
		return nil, err
	}
	for {
		in := s.Sandboxes.Instance(project, id)
		if in == nil || in.IsLeaving() {
			if _, err := makeRunning(ctx, project, id); err != nil {
				return nil, err
			}
			continue
		}
		select {
		case <-in.Connected():
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
		if !in.HasHistory() {
			return s.connect(in)
		}
		in.AwaitChanges() // The last command's step must not hold any of this request.
		if s.Sandboxes.Instance(project, id) == in {
			return s.connect(in)
		}
	}
}

func (s *Service) connect(in *instance.Instance) (*Session, error) {
	agent, err := in.Agent()
	if err != nil || agent.Err() != nil {
		return nil, in.WhyGone()
	}
	agent.Touch()
	agent.ChargeTo(s.Buffers.Of(in.Project()))
	record := in.Record()
	return &Session{Passthrough: agent, agent: agent, service: s, instance: in, env: record.CommandEnv(), hasHistory: record.HasHistory()}, nil
}

// SandboxID returns the id of the session's sandbox, which a caller may have opened by name.
func (s *Session) SandboxID() string { return s.instance.Record().ID }

// Explain turns the error of a broken channel into the reason why the sandbox has ended.
// It also says so if the sandbox's disk is not full, but its project has no more room on the host's.
func (s *Session) Explain(err error) error {
	if errdefs.Is(err, errdefs.NoSpace) {
		return s.explainNoSpace(err)
	}
	broken := s.agent.Err()
	if broken == nil || !errors.Is(err, broken) {
		return err
	}
	return s.instance.WhyGone()
}

func (s *Session) explainNoSpace(err error) error {
	const oneWrite = 1 << 20
	project := s.instance.Project()
	use := s.service.Disk.Use(project)
	if use.Room() > use.Floor()/16+oneWrite { // The machine was told only nearly this floor.
		return err
	}
	return s.service.Disk.Refusal(project, "the sandbox's files")
}
