package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"strconv"
	"strings"
	"time"

	"ramet/internal/app/bench/container"
	"ramet/internal/image/builtin"
	"ramet/internal/sys/cgroup"
	ramet "ramet/sdk/go"
)

// The sides on which a workload runs. All have the files of the template base.
const (
	// hostSide is runc, on the host's own kernel.
	hostSide    = "host"
	sandboxSide = "sandbox"
	// runscSide is unpatched gVisor.
	runscSide = "runsc"
)

// Sides returns the names of the sides, in the order in which they take turns.
func Sides() []string { return []string{hostSide, sandboxSide, runscSide} }

// workCPUs is the CPU limit on every side, and a sandbox's default.
const workCPUs = 2

// The template's users, as UID:GID.
const (
	rootUser    = "0:0"
	defaultUser = "1000:1000"
)

// A machine is one sandbox or container.
type machine interface {
	// stream runs a command to its end, and fails unless the command succeeds.
	stream(ctx context.Context, user string, argv []string, stdin io.Reader, stdout io.Writer) error
	// cpuTime returns the time that the machine's cgroup has used. That is zero if the cgroup is out of reach.
	cpuTime() time.Duration
	delete() error
}

// A startFunc starts a machine on one side.
type startFunc func() (machine, error)

// openSide prepares a side. The caller must call closeSide when it has finished with the side's machines.
func (r *run) openSide(side string) (start startFunc, closeSide func() error, err error) {
	if side == sandboxSide {
		start = func() (machine, error) { return r.startSandbox(ramet.CreateOptions{}) }
		return start, func() error { return nil }, nil
	}
	runtime, err := r.openRuntime(side)
	if err != nil {
		return nil, nil, err
	}
	start = func() (machine, error) {
		started, err := runtime.Start(r.ctx, workCPUs)
		return containerMachine{started}, err
	}
	return start, runtime.Close, nil
}

func (r *run) openRuntime(side string) (*container.Runtime, error) {
	image := builtin.Base.Cached()
	if image == "" {
		return nil, errors.New(notLocal)
	}
	if side == hostSide {
		return container.Runc(r.ctx, image)
	}
	if r.options.Runsc == "" {
		return nil, errors.New("pass --runsc")
	}
	return container.Runsc(r.options.Runsc, image)
}

type containerMachine struct{ container *container.Container }

func (m containerMachine) stream(ctx context.Context, user string, argv []string, stdin io.Reader, stdout io.Writer) error {
	var stderr strings.Builder
	command := m.container.Command(ctx, user, argv...)
	command.Stdin = stdin
	command.Stdout = stdout
	command.Stderr = &stderr
	command.WaitDelay = time.Second // The command's input may stay open after its end.
	if err := command.Run(); err != nil {
		return fmt.Errorf("%s: %w: %s", argv[0], err, endOf(stderr.String()))
	}
	return nil
}

func (m containerMachine) cpuTime() time.Duration { return m.container.Group.CPUTime() }
func (m containerMachine) delete() error          { return m.container.Delete() }

type sandboxMachine struct {
	run     *run
	sandbox *ramet.Sandbox
	// group measures nothing for a server on another machine.
	group cgroup.Group
}

func (r *run) startSandbox(options ramet.CreateOptions) (machine, error) {
	options.CPUs = workCPUs
	options.TTL = longTTL
	sandbox, err := r.create(r.client, options)
	if err != nil {
		return nil, err
	}
	return sandboxMachine{run: r, sandbox: sandbox, group: cgroupOf(sandbox)}, nil
}

func cgroupOf(sandbox *ramet.Sandbox) cgroup.Group {
	for _, dir := range processesOf([]*ramet.Sandbox{sandbox})[sandbox.ID] {
		pid, _ := strconv.Atoi(path.Base(dir)) // The directory's name is a number.
		group, err := cgroup.Of(pid)
		if err == nil {
			return group
		}
	}
	return cgroup.Group{}
}

func (m sandboxMachine) stream(ctx context.Context, user string, argv []string, stdin io.Reader, stdout io.Writer) error {
	var stderr strings.Builder
	command := ramet.Command{Argv: argv, User: user}
	exit, err := m.sandbox.Stream(ctx, command, ramet.Streams{Stdin: stdin, Stdout: stdout, Stderr: &stderr})
	if err != nil {
		return err
	}
	if exit.Outcome != ramet.Exited || exit.ExitCode != 0 {
		return fmt.Errorf("%s ended as %s (%d): %s", argv[0], exit.Outcome, exit.ExitCode, endOf(stderr.String()))
	}
	return nil
}

func (m sandboxMachine) cpuTime() time.Duration { return m.group.CPUTime() }
func (m sandboxMachine) delete() error          { return m.run.remove(m.sandbox) }

// endOf returns as much of a command's output as an error should quote.
func endOf(output string) string { return strings.TrimSpace(output[max(0, len(output)-500):]) }
