package podflare

import (
	"cmp"
	"errors"
	"io"
	"strconv"
	"strings"
	"time"

	"ramet/internal/guest"
	"ramet/internal/sandbox/session"
)

// A line that is longer than this is sent in parts, between which the client puts line breaks.
const longestLine = 1 << 20

var streamNames = [...]string{guest.Stdout: "stdout", guest.Stderr: "stderr"}

type event struct {
	Type string `json:"type"`
	Data any    `json:"data"`
	Seq  int    `json:"seq"`
	TS   int64  `json:"ts"`
}

// lineEvents turns output into one event for each line, without its line break, as the client expects.
type lineEvents struct {
	send func(event) error
	// at is the time of all events, or zero for the present.
	at   time.Time
	sent int
	// partial has the unfinished line of each stream.
	partial map[string]string
	// err is the first failure to send, after which nothing more is sent.
	err error
}

func (l *lineEvents) emit(kind string, data any) {
	if l.err != nil {
		return
	}
	l.err = l.send(event{Type: kind, Data: data, Seq: l.sent, TS: cmp.Or(l.at, time.Now()).UnixMilli()})
	l.sent++
}

func (l *lineEvents) print(stream, text string) {
	if l.partial == nil {
		l.partial = make(map[string]string)
	}
	for {
		line, rest, whole := strings.Cut(text, "\n")
		l.partial[stream] += line
		if whole || len(l.partial[stream]) >= longestLine {
			l.emit(stream, l.partial[stream])
			delete(l.partial, stream)
		}
		if !whole {
			return
		}
		text = rest
	}
}

// finish takes the error that has ended the output. Without an exit, the process is still running.
// The argument cellCode is the code that a cell has given to SystemExit, if any.
func (l *lineEvents) finish(err error, exit *guest.Exit, cellCode *int) error {
	if l.err != nil {
		return l.err
	}
	if !errors.Is(err, io.EOF) {
		return err
	}
	for _, stream := range streamNames {
		if l.partial[stream] != "" {
			l.print(stream, "\n")
		}
	}
	if exit == nil {
		return l.err
	}
	if exit.Detail != "" {
		l.emit("stderr", exit.Detail)
	}
	l.emit("exit", exitCode(exit, cellCode))
	return l.err
}

func exitCode(exit *guest.Exit, cellCode *int) int {
	if exit.Outcome != guest.Exited && exit.Code == 0 {
		return 1
	}
	if cellCode != nil {
		return *cellCode
	}
	return exit.Code
}

func (l *lineEvents) sendCommand(output *session.Output) error {
	output.WholeCharacters = true
	for {
		chunk, err := output.Next()
		if err != nil || l.err != nil {
			return l.finish(err, output.Process.Exit, nil)
		}
		l.print(streamNames[chunk.Stream], string(chunk.Data))
	}
}

func (l *lineEvents) sendCell(run *session.CellRun) error {
	var cellCode *int
	for {
		e, err := run.Next()
		switch {
		case err != nil || l.err != nil:
			return l.finish(err, run.Process().Exit, cellCode)
		case e.Error != nil && e.Error.Name == "SystemExit":
			if code, isCode := parseSystemExit(e.Error.Value); isCode {
				cellCode = &code
			} else {
				l.print("stderr", e.Error.Value+"\n")
			}
		case e.Error != nil:
			l.print("stderr", e.Error.Traceback)
		case e.Text != "":
			l.print(e.Type, e.Text)
		}
	}
}

// parseSystemExit reads the argument of sys.exit, which is a number, None or a message.
func parseSystemExit(value string) (code int, isCode bool) {
	code, err := strconv.Atoi(cmp.Or(strings.TrimPrefix(value, "None"), "0"))
	return code, err == nil
}
