package pool

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"time"

	"ramet/internal/guest"
	"ramet/internal/guest/client"
	"ramet/internal/sandbox"
	"ramet/internal/sandbox/tasks"
	"ramet/internal/sys/errdefs"
)

// startProcess is the id of the start command in the guest.
const startProcess = "start"

// maxOutputBytes is how much of a command's output goes into an error.
const maxOutputBytes = 2000

// RunStartup starts a template's Docker and then its command, and returns once the guest is ready. The command may end, if it succeeds.
func RunStartup(ctx context.Context, agent *client.Client, defaults guest.Defaults, startup sandbox.Startup) error {
	err := startAndProbe(ctx, agent, defaults, startup)
	if !defaults.Docker && startup.Command == "" && err == nil {
		return nil
	}
	// Programs that have met a failed read may seem ready, and must not become what all of a template's sandboxes begin with.
	if imageErr := agent.CheckImage(ctx); errdefs.Is(imageErr, errdefs.ImageUnavailable) {
		return imageErr
	}
	return err
}

func startAndProbe(ctx context.Context, agent *client.Client, defaults guest.Defaults, startup sandbox.Startup) error {
	if err := StartDocker(ctx, agent, defaults, startup.StackTimeout()); err != nil {
		return err
	}
	return RunStartCommand(ctx, agent, startup, nil)
}

// RunStartCommand is RunStartup without Docker. The command and its probe get some variables on top of the image's.
func RunStartCommand(ctx context.Context, agent *client.Client, startup sandbox.Startup, env map[string]string) error {
	probing, cancel := context.WithTimeout(ctx, startup.Timeout())
	defer cancel()
	if startup.Command != "" {
		if _, err := agent.Start(ctx, commandOf(startProcess, startup.Command, startup.Argv, env)); err != nil {
			return errdefs.Field("start.command", "%v", err)
		}
	}
	whyUnready := errors.New("no probe has answered")
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		err := probe(probing, agent, startup, env)
		if probing.Err() == nil { // A probe that was cut off says nothing.
			whyUnready = err
		}
		if err := checkStartCommand(ctx, agent); err != nil {
			return err
		}
		if whyUnready == nil {
			return nil
		}
		if tasks.Sleep(probing, pause) != nil {
			break
		}
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return errdefs.Field("start", "it was not ready after %v: %v%s", startup.Timeout(), whyUnready, startOutput(ctx, agent))
}

// checkStartCommand returns an error if the command has failed.
func checkStartCommand(ctx context.Context, agent *client.Client) error {
	found, _ := agent.Processes(ctx, startProcess) // There may be no command.
	if len(found) != 1 || found[0].Exit == nil || found[0].Exit.Code == 0 {
		return nil
	}
	return errdefs.Field("start.command", "it ended with code %d%s", found[0].Exit.Code, startOutput(ctx, agent))
}

// commandOf prefers argv to the line.
func commandOf(id, line string, argv sandbox.Argv, env map[string]string) guest.Command {
	if argv.IsZero() {
		return guest.Command{ID: id, Line: line, Env: env}
	}
	return guest.Command{ID: id, Argv: argv.Words(), Env: env}
}

func probe(ctx context.Context, agent *client.Client, startup sandbox.Startup, env map[string]string) error {
	if startup.ReadyPort != 0 {
		if err := probePort(ctx, agent, startup.ReadyPort, startup.ReadyPath); err != nil {
			return err
		}
	}
	if startup.ReadyCommand == "" {
		return nil
	}
	command := commandOf(sandbox.NewProcessID("p"), startup.ReadyCommand, startup.ReadyArgv, env)
	command.TimeoutMS = int64(startup.ProbeTimeoutMS)
	return probeCommand(ctx, agent, command)
}

var goodStatus = regexp.MustCompile(`^HTTP/1\.[01] [23]`)

func probePort(ctx context.Context, agent *client.Client, port int, urlPath string) error {
	connection, err := agent.Dial(ctx, uint16(port))
	if err != nil {
		return err
	}
	defer connection.Close() //nolint:errcheck // It cannot fail.
	unwatch := context.AfterFunc(ctx, connection.Reset)
	defer unwatch()
	if urlPath == "" {
		return nil
	}
	// After an error in either of these two, the status is not good.
	_, _ = fmt.Fprintf(connection, "GET %s HTTP/1.1\r\nHost: localhost:%d\r\nConnection: close\r\n\r\n", urlPath, port)
	status, _ := bufio.NewReader(io.LimitReader(connection, 100)).ReadString('\n')
	if !goodStatus.MatchString(status) {
		return fmt.Errorf("%s answers %q", urlPath, strings.TrimSpace(status))
	}
	return nil
}

func probeCommand(ctx context.Context, agent *client.Client, command guest.Command) error {
	output, err := agent.Run(ctx, command)
	if err != nil {
		return err
	}
	text := tail(output, maxOutputBytes)
	if exit := output.Process.Exit; exit == nil || exit.Code != 0 {
		return fmt.Errorf("the ready command fails %q", text)
	}
	return nil
}

// startOutput returns the end of what the start command has printed, after a line break.
func startOutput(ctx context.Context, agent *client.Client) string {
	output, err := agent.Attach(ctx, guest.Attach{ID: startProcess, From: guest.Offsets{-1, -1}})
	if err != nil {
		return ""
	}
	return strings.TrimRight("\n"+tail(output, maxOutputBytes), "\n")
}

// tail reads an output to its end, and closes it.
func tail(output *client.Output, most int) string {
	defer output.Close()
	var text []byte
	for chunk, err := output.Next(); err == nil; chunk, err = output.Next() {
		text = append(text, chunk.Data...)
		text = text[max(0, len(text)-most):]
	}
	return strings.ToValidUTF8(string(text), "")
}
