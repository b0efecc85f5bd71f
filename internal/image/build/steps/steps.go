// Package steps runs the operations of a build's graph that change files: commands with their mounts, and actions on files.
//
// Each operation gets a sandbox of its own. That sandbox's image has the executor, and a directory for each file system
// that the operation names. The image costs only its inodes, since its data is that of those file systems' layers.
// The executor makes the mounts and does the work. The server then splits the sandbox's changes by directory,
// into the operation's layer and those of its caches. So no path of a build is ever resolved on the host's file system.
package steps

import (
	"sync"

	"ramet/internal/image/build"
	"ramet/internal/sys/flight"
)

// Config is what a Runner needs besides its build's job.
type Config struct {
	Secrets Secrets
	// CacheLocks must be the same for all builds of a server.
	CacheLocks *flight.Locks
}

// Runner implements build.Runner for one build.
type Runner struct {
	job     *build.Job
	secrets Secrets
	masker  *masker
	caches  *caches
	// program is held while the executor's layer is looked for, so that parallel steps unpack it once.
	program sync.Mutex

	// mu guards finished, which has the images of the latest operations, the oldest first.
	mu       sync.Mutex
	finished []string
}

// New returns a runner for one build.
func New(job *build.Job, config Config) *Runner {
	return &Runner{
		job:     job,
		secrets: config.Secrets,
		masker:  newMasker(config.Secrets.all()),
		caches:  &caches{job: job, locks: config.CacheLocks},
	}
}

// retireImage keeps a long build's images from filling the disk. It removes each a few operations
// later, since a deleted sandbox holds its image for a moment. The end of the build removes the rest.
func (r *Runner) retireImage(image string) {
	const kept = 4
	r.mu.Lock()
	defer r.mu.Unlock()
	r.finished = append(r.finished, image)
	if len(r.finished) > kept {
		r.job.Pins.ReleaseGrafted(r.finished[0])
		r.finished = r.finished[1:]
	}
}
