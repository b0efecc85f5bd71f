package template

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"ramet/internal/sys/errdefs"
)

// BuildState is how far a build has come.
type BuildState string

// The states.
const (
	Building  BuildState = "building"
	Succeeded BuildState = "succeeded"
	Failed    BuildState = "failed"
)

// Build is one attempt to make a template.
type Build struct {
	ID, Project string
	// Name has no tag.
	Name               string
	Tags               []string
	State              BuildState
	StartedAt, EndedAt time.Time
}

// Log is the end of what a build has said.
type Log struct {
	// Dropped is how many bytes came before Text.
	Dropped int64
	Text    string
}

// BuildStore keeps builds and their logs. A write that has returned survives the server's death.
type BuildStore interface {
	PutBuild(ctx context.Context, build Build, log Log) error
	// Builds returns the newest first.
	Builds(ctx context.Context, project string) ([]Build, error)
	BuildLog(ctx context.Context, project, id string) (Build, Log, error)
	// TrimBuilds keeps the latest of each name and outcome, among the latest of all. Like DeleteBuilds, it spares those in progress.
	TrimBuilds(ctx context.Context, project string, perOutcome, inAll int) error
	DeleteBuilds(ctx context.Context, project, name string) error
	// FailBuilds ends all that are in progress.
	FailBuilds(ctx context.Context, at time.Time, lastLine string) error
}

// Limits on what is kept of a project's builds.
const (
	MaxLogBytes         = 512 << 10
	MaxBuildsPerOutcome = 10
	MaxBuilds           = 500
)

const (
	failurePrefix = "The build failed: "
	// saveInterval is how much of a log a crash can lose.
	saveInterval = time.Second
)

// liveLog is that of a build in progress.
type liveLog struct {
	mu      sync.Mutex
	build   Build
	dropped int64
	text    []byte
	// changed is closed, and replaced, with each write.
	changed chan struct{}
}

func (l *liveLog) writeLocked(text string) {
	l.text = append(l.text, strings.ToValidUTF8(text, "\uFFFD")...)
	if cut := len(l.text) - MaxLogBytes; cut > 0 {
		for !utf8.RuneStart(l.text[cut]) {
			cut++
		}
		l.text, l.dropped = l.text[cut:], l.dropped+int64(cut)
	}
	close(l.changed)
	l.changed = make(chan struct{})
}

func (l *liveLog) writeLineLocked(line string) {
	if len(l.text) > 0 && l.text[len(l.text)-1] != '\n' {
		line = "\n" + line
	}
	l.writeLocked(line + "\n")
}

func (l *liveLog) note(event Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch pull := event.Pull; {
	case event.Step != "":
		l.writeLineLocked("=> " + event.Step)
	case pull == nil:
		l.writeLocked(event.Output)
	case pull.Cached:
		l.writeLineLocked(fmt.Sprintf("layer %d of %d: here already", pull.Layer, pull.Layers))
	case pull.Done:
		l.writeLineLocked(fmt.Sprintf("layer %d of %d: done, %.1f MiB", pull.Layer, pull.Layers, float64(pull.Bytes)/(1<<20)))
	}
}

func (l *liveLog) end(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.build.State, l.build.EndedAt = Succeeded, time.Now().UTC().Truncate(time.Microsecond)
	if err == nil {
		l.writeLocked("")
		return
	}
	l.build.State = Failed
	why := err.Error()
	if errors.Is(err, context.Canceled) {
		why = "its caller has left, or the server has stopped"
	} else if errdefs.From(err).Code == errdefs.Internal {
		why = "the server failed; its log says why"
	}
	l.writeLineLocked(failurePrefix + why)
}

// since leaves out what lies before an offset.
func (l *liveLog) since(offset int64) (Build, Log, <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	offset = max(offset, l.dropped)
	return l.build, Log{offset, string(l.text[offset-l.dropped:])}, l.changed
}

// logged runs a build, and keeps what it tells. A log that cannot be stored fails no build.
func (c *Catalog) logged(project, id string, names []string, run func(note func(Event)) error) {
	build := Build{ID: cmp.Or(id, "b"+strings.ToLower(rand.Text()[:19])), Project: project, State: Building, StartedAt: time.Now().UTC().Truncate(time.Microsecond)}
	for _, name := range names {
		var tag string
		if build.Name, tag, _ = strings.Cut(name, ":"); !slices.Contains(build.Tags, tag) {
			build.Tags = append(build.Tags, tag)
		}
	}
	live := &liveLog{build: build, changed: make(chan struct{})}
	save := func() <-chan struct{} {
		build, log, changed := live.since(0)
		_ = c.store.PutBuild(context.Background(), build, log)
		return changed
	}
	c.liveLogs.Store(build.ID, live)
	defer c.liveLogs.Delete(build.ID)
	changed, ended := save(), make(chan struct{})
	var saving sync.WaitGroup
	saving.Go(func() {
		for ticks := time.Tick(saveInterval); ; {
			select {
			case <-ticks:
				if isClosed(changed) {
					changed = save()
				}
			case <-ended:
				return
			}
		}
	})
	err := run(live.note)
	close(ended)
	saving.Wait()
	live.end(err)
	save()
	_ = c.store.TrimBuilds(context.Background(), project, MaxBuildsPerOutcome, MaxBuilds) // The next build tries again.
}

func isClosed(channel <-chan struct{}) bool {
	select {
	case <-channel:
		return true
	default:
		return false
	}
}

// Builds returns a project's recent ones, newest first. A name, if there is one, is NAME for all its tags, or NAME:TAG.
func (c *Catalog) Builds(ctx context.Context, project, name string) ([]Build, error) {
	all, err := c.store.Builds(ctx, project)
	bare, tag, tagged := strings.Cut(name, ":")
	return slices.DeleteFunc(all, func(b Build) bool {
		return name != "" && (b.Name != bare || (tagged && !slices.Contains(b.Tags, tag)))
	}), err
}

// ReadLog finds a build. The function that it returns passes on the log, with follow until the build ends, and returns the build as it is then.
func (c *Catalog) ReadLog(ctx context.Context, project, id string, follow bool) (func(take func(text string) error) (Build, error), error) {
	var live *liveLog
	if found, running := c.liveLogs.Load(id); running && found.(*liveLog).build.Project == project {
		live = found.(*liveLog)
	} else if build, log, err := c.store.BuildLog(ctx, project, id); err == nil {
		live, follow = &liveLog{build: build, dropped: log.Dropped, text: []byte(log.Text)}, false
	} else {
		return nil, err
	}
	return func(take func(string) error) (Build, error) {
		for offset := int64(0); ; {
			build, log, changed := live.since(offset)
			text := log.Text
			if log.Dropped > offset {
				text = fmt.Sprintf("[%d bytes are left out]\n%s", log.Dropped-offset, text)
			}
			if offset = log.Dropped + int64(len(log.Text)); text != "" {
				if err := take(text); err != nil {
					return build, err
				}
			}
			if !follow || build.State != Building {
				return build, nil
			}
			select {
			case <-changed:
			case <-ctx.Done():
				return build, context.Cause(ctx)
			}
		}
	}, nil
}
