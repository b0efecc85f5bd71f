package fetcher

import (
	"slices"
	"sync"
)

// Limits on the chunks that are being fetched. No project can take all slots, and guesses always leave some for readers.
const (
	maxRunning           = 64
	maxRunningPerProject = 32
	maxGuesses           = 40
	maxGuessesPerProject = 24
)

// maxImagesPerJob is how many images a failed job blames.
const maxImagesPerJob = 32

// priority says why a chunk is wanted. All but demand are guesses.
type priority int

const (
	demand priority = iota
	readAhead
	prefetch
	// A neighbour of a miss is only kept among the spares.
	neighbour
	priorities
)

// maxWaiting is how many jobs of each priority a project may have waiting. A reader repeats a request that was dropped.
var maxWaiting = [priorities]int{demand: 1024, readAhead: 1024, prefetch: 16384, neighbour: 256}

// place names a chunk by an offset in its layer, so that a waiting job keeps no layer open.
type place struct {
	layer  string
	offset int64
}

// job is the fetch of one chunk. Its queue's lock guards the fields from priority on.
type job struct {
	project *project
	place   place
	// isPrefetch says that the job began as a prefetch.
	isPrefetch bool

	priority priority
	// images are those whose readers wait for the chunk.
	images    []string
	isStarted bool
	// isGuessSlot says that the job was a guess when it started.
	isGuessSlot bool
}

// lane has one project's jobs.
type lane struct {
	jobs             map[place]*job
	waiting          [priorities][]*job
	running, guesses int
}

// queue joins the requests for each chunk, and gives each free slot to the project that has the fewest.
type queue struct {
	run func(*job)

	mu sync.Mutex
	// lanes has the projects with a job.
	lanes            map[*project]*lane
	running, guesses int
}

// newQueue takes the function that does a job. It must call finish.
func newQueue(run func(*job)) *queue { return &queue{run: run, lanes: make(map[*project]*lane)} }

// add asks for a chunk. image matters only for a demand.
func (q *queue) add(p *project, at place, wanted priority, image string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	l := q.lanes[p]
	if l == nil {
		l = &lane{jobs: make(map[place]*job)}
		q.lanes[p] = l
	}
	j := l.enqueue(p, at, wanted)
	if j == nil {
		return
	}
	if wanted == demand && len(j.images) < maxImagesPerJob && !slices.Contains(j.images, image) {
		j.images = append(j.images, image)
	}
	q.startJobsLocked()
}

// enqueue returns the job for a place, with at least some priority, or nil if too many are waiting.
func (l *lane) enqueue(p *project, at place, wanted priority) *job {
	j := l.jobs[at]
	if j != nil && (j.isStarted || j.priority <= wanted) {
		j.priority = min(j.priority, wanted)
		return j
	}
	if len(l.waiting[wanted]) >= maxWaiting[wanted] {
		return nil
	}
	if j == nil {
		j = &job{project: p, place: at, isPrefetch: wanted == prefetch}
		l.jobs[at] = j
	}
	// A job that moves up stays in its old line too, and is passed over there.
	j.priority = wanted
	l.waiting[wanted] = append(l.waiting[wanted], j)
	return j
}

// next returns the lane's most urgent job that may start, or nil.
func (l *lane) next(mayGuess bool) *job {
	if l.running >= maxRunningPerProject {
		return nil
	}
	for each := range priorities {
		if each != demand && (!mayGuess || l.guesses >= maxGuessesPerProject) {
			return nil
		}
		for len(l.waiting[each]) > 0 {
			if j := l.waiting[each][0]; !j.isStarted {
				return j
			}
			l.waiting[each] = l.waiting[each][1:]
		}
	}
	return nil
}

func (q *queue) startJobsLocked() {
	for q.running < maxRunning {
		var chosen *job
		var its *lane
		for _, l := range q.lanes {
			j := l.next(q.guesses < maxGuesses)
			if j != nil && (chosen == nil || l.running < its.running) {
				chosen = j
				its = l
			}
		}
		if chosen == nil {
			return
		}
		chosen.isStarted = true
		chosen.isGuessSlot = chosen.priority != demand
		q.countLocked(its, chosen, 1)
		go q.run(chosen)
	}
}

func (q *queue) countLocked(l *lane, j *job, change int) {
	q.running += change
	l.running += change
	if j.isGuessSlot {
		q.guesses += change
		l.guesses += change
	}
}

// finish frees a job's slot, and returns the images whose readers wait for it. A later request makes a new job.
func (q *queue) finish(j *job) (images []string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	l := q.lanes[j.project]
	q.countLocked(l, j, -1)
	delete(l.jobs, j.place)
	if len(l.jobs) == 0 {
		delete(q.lanes, j.project)
	}
	q.startJobsLocked()
	return j.images
}

// priorityOf returns a job's priority, which may have risen since its start.
func (q *queue) priorityOf(j *job) priority {
	q.mu.Lock()
	defer q.mu.Unlock()
	return j.priority
}

// isPrefetching reports whether a chunk is on its way because earlier starts have read it.
func (q *queue) isPrefetching(p *project, at place) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	l := q.lanes[p]
	return l != nil && l.jobs[at] != nil && l.jobs[at].isPrefetch
}
