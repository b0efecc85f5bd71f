package e2b

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"ramet/internal/image/template"
	"ramet/internal/project/fairshare"
	"ramet/internal/sys/errdefs"
)

// The states of a build.
const (
	waiting  = "waiting"
	building = "building"
	ready    = "ready"
	failed   = "error"
)

// Limits on what is kept of a project's builds.
const (
	maxUnfinished = 128
	maxFinished   = 128
	maxLogBytes   = 1 << 20
	// maxAllLogBytes is for the logs of all projects together. Each project gets a fair share of it.
	maxAllLogBytes = 256 << 20
	// lastLines follow a log that has reached its limit.
	lastLines = 30
	// keptFor is how long a build is kept that has ended, or has not been started.
	keptFor = time.Hour
)

type logEntry struct {
	Timestamp time.Time `json:"timestamp"`
	Level     string    `json:"level"`
	Message   string    `json:"message"`
	Step      string    `json:"step,omitempty"`
}

// build runs apart from the requests which start it and poll it.
type build struct {
	request template.Request

	mu        sync.Mutex
	status    string
	changedAt time.Time
	// step is E2B's name for the step in progress.
	step    string
	failure string
	// partLine is the output since the last line break.
	partLine string
	log      []logEntry
	logBytes int
	// memory counts the log against its project's share. isFull is set once a line has not fitted.
	memory *fairshare.Hold
	isFull bool
	// beyond has the last of the lines that have come after the log has reached its limit.
	beyond []logEntry
}

func (b *build) note(text string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.noteLocked(text)
}

func (b *build) noteLocked(text string) {
	const longestLine, perEntry = 4096, 100
	lines := strings.Split(b.partLine+text, "\n")
	b.partLine = ""
	if last := lines[len(lines)-1]; len(last) < longestLine {
		b.partLine = last
		lines = lines[:len(lines)-1]
	}
	for _, line := range lines {
		entry := logEntry{Timestamp: time.Now().UTC(), Level: "info", Message: strings.Clone(line), Step: b.step}
		if b.makeRoom(len(line) + perEntry) {
			b.log = append(b.log, entry)
		} else {
			b.beyond = append(b.beyond[max(0, len(b.beyond)-lastLines):], entry)
		}
	}
}

// makeRoom reports whether the log can take more bytes. The caller holds mu.
func (b *build) makeRoom(bytes int) bool {
	if b.isFull || b.logBytes+bytes > maxLogBytes || !b.memory.Take(int64(bytes)) {
		b.isFull = true
		return false
	}
	b.logBytes += bytes
	return true
}

// release is for a build that is no longer kept.
func (b *build) release() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.isFull = true
	b.memory.Release()
}

func (b *build) begin(step, title string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.partLine != "" {
		b.noteLocked("\n")
	}
	b.step = step
	b.noteLocked(title + "\n")
}

// end takes an empty failure for a success.
func (b *build) end(failure string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.partLine != "" {
		b.noteLocked("\n")
	}
	if len(b.beyond) > lastLines {
		b.beyond[0].Message = "The log is too long, and only its last lines follow."
	}
	b.log = append(b.log, b.beyond...)
	b.beyond = nil
	b.failure = failure
	b.changedAt = time.Now()
	b.status = ready
	if failure != "" {
		b.status = failed
	}
}

// describe returns the build's status, with a page of its log.
func (b *build) describe(offset, limit int) object {
	b.mu.Lock()
	defer b.mu.Unlock()
	entries := b.log[min(offset, len(b.log)):]
	entries = entries[:min(limit, len(entries))]
	described := object{"status": b.status, "logs": []string{}, "logEntries": append([]logEntry{}, entries...)}
	if b.status == failed {
		described["reason"] = object{"message": b.failure, "step": b.step}
	}
	return described
}

func (b *build) state() (status string, since time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.status, b.changedAt
}

// builds has the recent builds of all projects.
type builds struct {
	ctx       context.Context
	cancel    context.CancelFunc
	running   sync.WaitGroup
	logMemory *fairshare.Buffers

	mu sync.Mutex
	// byProject has the oldest first.
	byProject map[string][]*build
}

func newBuilds(logBytes int64) *builds {
	all := &builds{logMemory: fairshare.NewBuffers(logBytes), byProject: make(map[string][]*build)}
	all.ctx, all.cancel = context.WithCancel(context.Background())
	all.running.Go(all.tidy)
	return all
}

func (all *builds) tidy() {
	ticks := time.Tick(keptFor)
	for {
		select {
		case <-ticks:
		case <-all.ctx.Done():
			return
		}
		all.mu.Lock()
		for project := range all.byProject {
			all.forgetOld(project)
		}
		all.mu.Unlock()
	}
}

func (all *builds) close() {
	all.mu.Lock()
	all.cancel()
	all.mu.Unlock()
	all.running.Wait()
}

func (all *builds) add(project string, request template.Request) error {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.forgetOld(project) >= maxUnfinished {
		return errdefs.New(errdefs.LimitReached, "the maximum number of concurrent builds is reached, which is %d", maxUnfinished)
	}
	b := &build{request: request, status: waiting, changedAt: time.Now(), memory: all.logMemory.Of(project).Hold()}
	all.byProject[project] = append(all.byProject[project], b)
	return nil
}

// forgetOld returns how many of a project's builds have not ended. The caller holds mu.
func (all *builds) forgetOld(project string) (unfinished int) {
	var kept []*build
	finished := 0
	for _, other := range slices.Backward(all.byProject[project]) {
		status, since := other.state()
		hasEnded := status == ready || status == failed
		isOld := status != building && time.Since(since) >= keptFor
		if isOld || (hasEnded && finished >= maxFinished) {
			other.release()
			continue
		}
		kept = append(kept, other)
		if hasEnded {
			finished++
		}
	}
	slices.Reverse(kept)
	all.byProject[project] = kept
	return len(kept) - finished
}

func (all *builds) find(project, id string) *build {
	all.mu.Lock()
	defer all.mu.Unlock()
	if i := slices.IndexFunc(all.byProject[project], func(b *build) bool { return b.request.Build == id }); i >= 0 {
		return all.byProject[project][i]
	}
	return nil
}

// start does nothing for a build that has been started, so that the request can be repeated.
func (all *builds) start(b *build, run func(context.Context)) error {
	all.mu.Lock()
	defer all.mu.Unlock()
	b.mu.Lock()
	defer b.mu.Unlock()
	if all.ctx.Err() != nil {
		return errdefs.New(errdefs.Stopping, "the server is stopping")
	}
	if b.status == waiting {
		b.status = building
		all.running.Go(func() { run(all.ctx) })
	}
	return nil
}
