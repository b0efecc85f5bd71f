package fetcher

import (
	"errors"
	"io/fs"
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	// A report waits for more to tell, unless a reader waits for the server's answer or much has been written.
	reportDelay       = 500 * time.Millisecond
	urgentReportDelay = 10 * time.Millisecond
	urgentBytes       = 32 << 20
	// maxUnsentReports is where reports are dropped, so that a server that is stuck holds up no reader.
	maxUnsentReports = 64
	maxDoubted       = 256
	maxReadsInReport = 8192

	// The reads of an image count from its first one on this node, for watchFor and up to maxReadsPerImage.
	watchFor         = 10 * time.Minute
	maxReadsPerImage = 4096
	maxWatchedImages = 1024
)

// reporter gathers one project's next report.
type reporter struct {
	reports chan<- Report

	mu   sync.Mutex
	next Report
	// reads counts those in next.
	reads int
	// due is when timer sends next. It is zero if there is nothing to send.
	due     time.Time
	timer   *time.Timer
	watched map[string]*watch
	doubted map[string]chan struct{}
}

// watch is an image whose reads are reported.
type watch struct {
	since, firstRead time.Time
	reads            int
}

func newReporter(scope string, reports chan<- Report) *reporter {
	r := &reporter{reports: reports, next: Report{Scope: scope}, watched: make(map[string]*watch), doubted: make(map[string]chan struct{})}
	r.timer = time.AfterFunc(time.Hour, r.send)
	r.timer.Stop()
	return r
}

func (r *reporter) sendWithinLocked(delay time.Duration) {
	due := time.Now().Add(delay)
	if r.due.IsZero() || due.Before(r.due) {
		r.due = due
		r.timer.Reset(delay)
	}
}

func (r *reporter) send() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.next.Doubted = slices.Collect(maps.Keys(r.doubted))
	select {
	case r.reports <- r.next:
	default:
	}
	r.next = Report{Scope: r.next.Scope, Project: r.next.Project}
	r.reads = 0
	r.due = time.Time{}
}

// setProject tells the server at once, which answers with the project's floor.
func (r *reporter) setProject(project string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.next.Project != project {
		r.next.Project = project
		r.sendWithinLocked(0)
	}
}

func (r *reporter) addWritten(bytes int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.next.Written += bytes
	r.sendWithinLocked(reportDelay)
	if r.next.Written >= urgentBytes {
		r.sendWithinLocked(urgentReportDelay)
	}
}

func (r *reporter) askForRoom() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.next.NeedsRoom = true
	r.sendWithinLocked(urgentReportDelay)
}

// doubt asks the server to check a layer's list. The channel is closed once it has, and is nil if too many layers are in doubt.
func (r *reporter) doubt(layer string) <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.doubted[layer] == nil {
		if len(r.doubted) >= maxDoubted {
			return nil
		}
		r.doubted[layer] = make(chan struct{})
	}
	r.sendWithinLocked(urgentReportDelay)
	return r.doubted[layer]
}

func (r *reporter) settle(checked []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, layer := range checked {
		if settled := r.doubted[layer]; settled != nil {
			close(settled)
			delete(r.doubted, layer)
		}
	}
}

// addProblem passes over nil, and over a layer that is not there.
func (r *reporter) addProblem(err error) {
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.next.Problem = err.Error()
	r.sendWithinLocked(reportDelay)
}

func (r *reporter) addFailure(cause Cause) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.next.Failures == nil {
		r.next.Failures = make(map[Cause]uint32)
	}
	r.next.Failures[cause]++
	r.sendWithinLocked(reportDelay)
}

// watch begins to report an image's reads. With too many images, it ends the oldest watch.
func (r *reporter) watch(image string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.watched[image] = &watch{since: time.Now()}
	if len(r.watched) <= maxWatchedImages {
		return
	}
	oldest := image
	for each, w := range r.watched {
		if w.since.Before(r.watched[oldest].since) {
			oldest = each
		}
	}
	delete(r.watched, oldest)
}

func (r *reporter) addRead(image string, read Range) {
	r.mu.Lock()
	defer r.mu.Unlock()
	w := r.watched[image]
	if w == nil || r.reads >= maxReadsInReport {
		return
	}
	if w.reads == 0 {
		w.firstRead = time.Now()
	}
	if w.reads >= maxReadsPerImage || time.Since(w.firstRead) > watchFor {
		delete(r.watched, image)
		return
	}
	w.reads++
	r.reads++
	if r.next.Reads == nil {
		r.next.Reads = make(map[string][]Range)
	}
	r.next.Reads[image] = append(r.next.Reads[image], read)
	r.sendWithinLocked(reportDelay)
}
