package template

import (
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"sync"
	"time"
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

// Log is the end of a build's output.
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
	// TrimBuilds keeps the latest builds of each name and outcome, among the latest of all.
	// Like DeleteBuilds, it spares the builds in progress.
	TrimBuilds(ctx context.Context, project string, perOutcome, inAll int) error
	DeleteBuilds(ctx context.Context, project, name string) error
	// FailBuilds ends all builds that are in progress.
	FailBuilds(ctx context.Context, at time.Time, lastLine string) error
}

// Limits on what is kept of a project's builds.
const (
	MaxLogBytes         = 512 << 10
	MaxBuildsPerOutcome = 10
	MaxBuilds           = 500
)

// saveInterval is how much of a log a crash can lose.
const saveInterval = time.Second

// buildLogs has the logs of the builds in progress, and writes them to the store. A log that cannot be stored fails no build.
type buildLogs struct {
	store BuildStore

	mu         sync.Mutex
	inProgress map[string]*runningLog
}

// runningLog is a log with the goroutine that saves it.
type runningLog struct {
	*logBuffer
	ended  chan struct{}
	saving sync.WaitGroup
}

func newBuildLogs(store BuildStore) *buildLogs {
	return &buildLogs{store: store, inProgress: make(map[string]*runningLog)}
}

// begin records a build, which gets a random id if it has none. The caller calls end.
func (l *buildLogs) begin(project, id string, names []string) *runningLog {
	if id == "" {
		id = "b" + strings.ToLower(rand.Text()[:19])
	}
	build := Build{ID: id, Project: project, Name: withoutTag(names[0]), State: Building, StartedAt: now()}
	for _, name := range names {
		_, tag, _ := strings.Cut(name, ":")
		if !slices.Contains(build.Tags, tag) {
			build.Tags = append(build.Tags, tag)
		}
	}
	log := &runningLog{logBuffer: newLogBuffer(build, Log{}), ended: make(chan struct{})}
	l.mu.Lock()
	l.inProgress[id] = log
	l.mu.Unlock()
	changed := l.save(log)
	log.saving.Go(func() { l.saveChanges(log, changed) })
	return log
}

// save returns a channel that is closed by the log's next change.
func (l *buildLogs) save(log *runningLog) <-chan struct{} {
	build, text, changed := log.since(0)
	_ = l.store.PutBuild(context.Background(), build, text)
	return changed
}

func (l *buildLogs) saveChanges(log *runningLog, changed <-chan struct{}) {
	ticks := time.Tick(saveInterval)
	for {
		select {
		case <-ticks:
		case <-log.ended:
			return
		}
		select {
		case <-changed:
			changed = l.save(log)
		default:
		}
	}
}

// end records how a build has ended, and drops the project's oldest builds.
func (l *buildLogs) end(log *runningLog, result error) {
	close(log.ended)
	log.saving.Wait()
	build := log.finish(result)
	l.save(log)
	_ = l.store.TrimBuilds(context.Background(), build.Project, MaxBuildsPerOutcome, MaxBuilds) // The next build tries again.
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.inProgress, build.ID)
}

// findRunning returns nil unless this server is running such a build.
func (l *buildLogs) findRunning(project, id string) *logBuffer {
	l.mu.Lock()
	defer l.mu.Unlock()
	log := l.inProgress[id]
	if log == nil || log.build.Project != project {
		return nil
	}
	return log.logBuffer
}

// Builds returns a project's recent builds, the newest first. A name, if there is one, is NAME for all its tags, or NAME:TAG.
func (c *Catalog) Builds(ctx context.Context, project, name string) ([]Build, error) {
	builds, err := c.store.Builds(ctx, project)
	if err != nil || name == "" {
		return builds, err
	}
	bare, tag, hasTag := strings.Cut(name, ":")
	return slices.DeleteFunc(builds, func(b Build) bool {
		return b.Name != bare || (hasTag && !slices.Contains(b.Tags, tag))
	}), nil
}

// ReadLog finds a build. The function that it returns passes the log to take, and returns the build as it is by then.
// With follow, that function goes on until the build has ended.
func (c *Catalog) ReadLog(ctx context.Context, project, id string, follow bool) (func(take func(text string) error) (Build, error), error) {
	running := c.logs.findRunning(project, id)
	if running != nil && follow {
		return func(take func(string) error) (Build, error) { return running.follow(ctx, take) }, nil
	}
	if running != nil {
		return running.read, nil
	}
	build, log, err := c.store.BuildLog(ctx, project, id)
	if err != nil {
		return nil, err
	}
	return newLogBuffer(build, log).read, nil
}

// now has the precision that the store keeps.
func now() time.Time { return time.Now().UTC().Truncate(time.Microsecond) }
