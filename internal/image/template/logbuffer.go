package template

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"unicode/utf8"

	"ramet/internal/sys/errdefs"
)

const failurePrefix = "The build failed: "

// logBuffer has the last MaxLogBytes of one build's log, and wakes those who follow it.
type logBuffer struct {
	mu sync.Mutex
	// Only the State and EndedAt of build change.
	build   Build
	dropped int64
	text    []byte
	// changed is closed, and replaced, with each change.
	changed chan struct{}
}

func newLogBuffer(build Build, log Log) *logBuffer {
	return &logBuffer{build: build, dropped: log.Dropped, text: []byte(log.Text), changed: make(chan struct{})}
}

func (l *logBuffer) add(event Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	pull := event.Pull
	switch {
	case event.Step != "":
		l.writeLineLocked("=> " + event.Step)
	case pull == nil:
		l.writeLocked(event.Output)
	case pull.Notice != "":
		l.writeLineLocked(pull.Notice)
	case pull.Cached:
		l.writeLineLocked(fmt.Sprintf("layer %d of %d: here already", pull.Layer, pull.Layers))
	case pull.Done:
		l.writeLineLocked(fmt.Sprintf("layer %d of %d: done, %.1f MiB", pull.Layer, pull.Layers, float64(pull.Bytes)/(1<<20)))
	}
}

// finish returns the build as it has ended.
func (l *logBuffer) finish(result error) Build {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.build.EndedAt = now()
	if result == nil {
		l.build.State = Succeeded
		l.notifyLocked()
		return l.build
	}
	l.build.State = Failed
	l.writeLineLocked(failurePrefix + describeFailure(result))
	return l.build
}

func describeFailure(err error) string {
	if errors.Is(err, context.Canceled) {
		return "its caller has left, or the server has stopped"
	}
	if errdefs.From(err).Code == errdefs.Internal {
		return "the server failed; its log says why"
	}
	return err.Error()
}

func (l *logBuffer) writeLineLocked(line string) {
	if len(l.text) > 0 && l.text[len(l.text)-1] != '\n' {
		line = "\n" + line
	}
	l.writeLocked(line + "\n")
}

func (l *logBuffer) writeLocked(text string) {
	l.text = append(l.text, strings.ToValidUTF8(text, "\uFFFD")...)
	if excess := len(l.text) - MaxLogBytes; excess > 0 {
		for !utf8.RuneStart(l.text[excess]) {
			excess++
		}
		l.text = l.text[excess:]
		l.dropped += int64(excess)
	}
	l.notifyLocked()
}

func (l *logBuffer) notifyLocked() {
	close(l.changed)
	l.changed = make(chan struct{})
}

// since returns the log from an offset on, and a channel that is closed by the next change.
func (l *logBuffer) since(offset int64) (Build, Log, <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	offset = max(offset, l.dropped)
	return l.build, Log{Dropped: offset, Text: string(l.text[offset-l.dropped:])}, l.changed
}

// read passes on the log as it is now.
func (l *logBuffer) read(take func(string) error) (Build, error) {
	build, log, _ := l.since(0)
	return build, log.passOn(0, take)
}

// follow passes on the log until the build has ended.
func (l *logBuffer) follow(ctx context.Context, take func(string) error) (Build, error) {
	var offset int64
	for {
		build, log, changed := l.since(offset)
		if err := log.passOn(offset, take); err != nil {
			return build, err
		}
		if build.State != Building {
			return build, nil
		}
		offset = log.Dropped + int64(len(log.Text))
		select {
		case <-changed:
		case <-ctx.Done():
			return build, context.Cause(ctx)
		}
	}
}

// passOn gives the text to a reader who has read up to an offset, with a note if some text in between has been dropped.
func (l Log) passOn(offset int64, take func(string) error) error {
	if l.Dropped > offset {
		return take(fmt.Sprintf("[%d bytes are left out]\n%s", l.Dropped-offset, l.Text))
	}
	if l.Text == "" {
		return nil
	}
	return take(l.Text)
}
