package pool

import (
	"context"
	"fmt"
	"strings"
	"time"

	"ramet/internal/guest"
	"ramet/internal/guest/client"
	"ramet/internal/guest/docker"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

const (
	// reportTimeout bounds the report on a stack that has failed, and maxReportBytes its text.
	reportTimeout  = 30 * time.Second
	maxReportBytes = 8000
)

// StartDocker starts the daemon and the stack of a guest that has booted afresh, if its defaults have those.
func StartDocker(ctx context.Context, agent *client.Client, defaults guest.Defaults, stackTimeout time.Duration) error {
	if !defaults.Docker {
		return nil
	}
	if defaults.Stack != nil {
		if err := loadImages(ctx, agent); err != nil {
			return err
		}
	}
	if _, err := runToEnd(ctx, agent, docker.Start(), sandbox.DockerStartTimeout); err != nil {
		return fmt.Errorf("start Docker: %w", err)
	}
	if defaults.Stack == nil {
		return nil
	}
	return startStack(ctx, agent, *defaults.Stack, stackTimeout)
}

func loadImages(ctx context.Context, agent *client.Client) error {
	if _, err := runToEnd(ctx, agent, docker.Load(), sandbox.DockerLoadTimeout); err != nil {
		return fmt.Errorf("load the stack's images: %w", err)
	}
	return nil
}

func startStack(ctx context.Context, agent *client.Client, stack guest.Stack, timeout time.Duration) error {
	_, err := runToEnd(ctx, agent, docker.Up(stack), timeout)
	if !errdefs.Is(err, errdefs.Invalid) {
		return err
	}
	report, _ := runToEnd(ctx, agent, docker.Report(stack), reportTimeout) // The cause is worth telling without it.
	return errdefs.Field("compose", "the stack did not come up: %s", strings.TrimSpace(err.Error()+"\n"+report))
}

// runToEnd returns the end of a command's output. If the command fails, the error is Invalid, and has that text too.
func runToEnd(ctx context.Context, agent *client.Client, command guest.Command, timeout time.Duration) (string, error) {
	command.ID = sandbox.NewProcessID("p")
	command.TimeoutMS = timeout.Milliseconds()
	output, err := agent.Run(ctx, command)
	if err != nil {
		return "", err
	}
	text := strings.TrimSpace(tail(output, maxReportBytes))
	exit := output.Process.Exit
	switch {
	case ctx.Err() != nil:
		return text, context.Cause(ctx)
	case exit == nil:
		return text, errdefs.New(errdefs.Unavailable, "the machine has stopped answering; it may need more memory")
	case exit.Outcome == guest.ImageUnavailable:
		return text, exit.ImageError()
	case exit.Outcome == guest.TimedOut:
		return text, errdefs.New(errdefs.Invalid, "it was not ready after %v", timeout)
	case exit.Code == 0:
		return text, nil
	case text == "":
		return text, errdefs.New(errdefs.Invalid, "it ended with code %d %s", exit.Code, exit.Detail)
	}
	return text, errdefs.New(errdefs.Invalid, "%s", text)
}

// loadOnce returns the files of a machine whose Docker has a stack's images, and has never run a container.
// Each machine that boots on those files shares the images' pages of the disk with the others.
func (ts *templates) loadOnce(ctx context.Context, of key) (sandbox.Snapshot, error) {
	ctx, cancel := context.WithTimeout(ctx, ts.machines.Timeouts.Start()+sandbox.DockerLoadTimeout)
	defer cancel()
	machine, err := ts.bootImage(ctx, of, nil)
	if err != nil {
		return nil, err
	}
	defer ts.machines.Discard(machine)
	ts.limitDisk(ctx, of, machine)
	if err := loadImages(ctx, machine.Agent); err != nil {
		return nil, err
	}
	saved, err := quiesceAndSave(ctx, of, machine)
	if err != nil {
		return nil, err
	}
	defer saved.Close()
	files, err := saved.Clone(bool(sandbox.FilesOnly))
	if err != nil {
		return nil, err
	}
	ts.started.add(of.project, files)
	return files, nil
}
