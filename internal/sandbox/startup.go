package sandbox

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"time"

	"ramet/internal/guest"
	"ramet/internal/guest/client"
	"ramet/internal/sys/errdefs"
)

// Startup is what runs before a template's snapshot is taken. Each probe that is set must succeed.
type Startup struct {
	Command string `json:"command,omitempty"`
	// ReadyPort must take a connection. With ReadyPath it must answer a GET with a status below 400.
	ReadyPort    int    `json:"ready_port,omitempty"`
	ReadyPath    string `json:"ready_path,omitempty"`
	ReadyCommand string `json:"ready_command,omitempty"`
	TimeoutMS    int    `json:"timeout_ms,omitempty"`
	// Copies has all sandboxes share one run, even if that leaves programs running.
	Copies bool `json:"copies,omitempty"`
}

// How long a template may take to become ready.
const (
	DefaultStartupTimeout = time.Minute
	MaxStartupTimeout     = 10 * time.Minute
)

var validPath = regexp.MustCompile(`^/[!-~]{0,999}$`)

func (s Startup) check() error {
	if s.Copies && s.Command == "" && s.ReadyCommand == "" {
		return errdefs.Field("start.copies", "needs a start command; give one, or leave this out")
	}
	if s.ReadyPath != "" && (s.ReadyPort == 0 || !validPath.MatchString(s.ReadyPath)) {
		return errdefs.Field("start.ready_path", "needs ready_port, and must be a path such as /health")
	}
	if text := s.Command + s.ReadyCommand; len(text) > MaxArgumentBytes || strings.ContainsRune(text, 0) {
		return errdefs.Field("start.command", "is too long, or holds a NUL byte")
	}
	return cmp.Or(within("start.ready_port", s.ReadyPort, 0, 65535), within("start.timeout_ms", s.TimeoutMS, 0, int(MaxStartupTimeout.Milliseconds())))
}

func (s Startup) timeout() time.Duration {
	return cmp.Or(time.Duration(s.TimeoutMS)*time.Millisecond, DefaultStartupTimeout)
}

const startProcess = "start"

// run returns once the guest is ready. A start command may end, if it does so well.
func (s Startup) run(ctx context.Context, agent *client.Client) error {
	probing, cancel := context.WithTimeout(ctx, s.timeout())
	defer cancel()
	if s.Command != "" {
		if _, err := agent.Start(ctx, guest.Command{ID: startProcess, Line: s.Command}); err != nil {
			return errdefs.Field("start.command", "%v", err)
		}
	}
	for pause, unready := 5*time.Millisecond, errors.New("no probe has answered"); ; pause = min(2*pause, 250*time.Millisecond) {
		if err := s.probe(probing, agent); probing.Err() == nil {
			unready = err
		}
		if found, _ := agent.Processes(ctx, startProcess); len(found) == 1 && found[0].Exit != nil && found[0].Exit.Code != 0 {
			return errdefs.Field("start.command", "it ended with code %d%s", found[0].Exit.Code, lastWords(ctx, agent))
		} else if unready == nil {
			return nil
		}
		select {
		case <-time.After(pause):
		case <-probing.Done():
			return cmp.Or(context.Cause(ctx), error(errdefs.Field("start", "it was not ready after %v: %v%s", s.timeout(), unready, lastWords(ctx, agent))))
		}
	}
}

var goodStatus = regexp.MustCompile(`^HTTP/1\.[01] [23]`)

func (s Startup) probe(ctx context.Context, agent *client.Client) error {
	if s.ReadyPort != 0 {
		connection, err := agent.Dial(ctx, uint16(s.ReadyPort))
		if err != nil {
			return err
		}
		defer connection.Close() //nolint:errcheck // It cannot fail.
		defer context.AfterFunc(ctx, connection.Reset)()
		if s.ReadyPath != "" {
			_, _ = fmt.Fprintf(connection, "GET %s HTTP/1.1\r\nHost: localhost:%d\r\nConnection: close\r\n\r\n", s.ReadyPath, s.ReadyPort) // Reading then fails too.
			if status, _ := bufio.NewReader(io.LimitReader(connection, 100)).ReadString('\n'); !goodStatus.MatchString(status) {
				return fmt.Errorf("%s answers %q", s.ReadyPath, strings.TrimSpace(status))
			}
		}
	}
	if s.ReadyCommand == "" {
		return nil
	}
	id, _ := processID("p", "", nil)
	output, err := agent.Run(ctx, guest.Command{ID: id, Line: s.ReadyCommand})
	if err != nil {
		return err
	}
	if text := tail(output); output.Process.Exit == nil || output.Process.Exit.Code != 0 {
		return fmt.Errorf("the ready command fails %q", text)
	}
	return nil
}

func lastWords(ctx context.Context, agent *client.Client) string {
	output, err := agent.Attach(ctx, guest.Attach{ID: startProcess, From: guest.Offsets{-1, -1}})
	if err != nil {
		return ""
	}
	return strings.TrimRight("\n"+tail(output), "\n")
}

// tail reads an output to its end, and closes it.
func tail(output *client.Output) string {
	defer output.Close()
	const most = 2000
	var text []byte
	for chunk, err := output.Next(); err == nil; chunk, err = output.Next() {
		text = append(text, chunk.Data...)
		text = text[max(0, len(text)-most):]
	}
	return strings.ToValidUTF8(string(text), "")
}
