// Package sources loads the files that come from outside a build: its context, URLs and git repositories.
//
// The server itself opens no connection for a source, and never runs git. A sandbox of the built-in template base does
// both, with the network that a RUN would have. So the same egress rules, secrets and limits apply to it.
package sources

import (
	"context"
	"strings"
	"sync"

	"github.com/moby/buildkit/solver/pb"

	"ramet/internal/image/build"
	"ramet/internal/sys/errdefs"
)

// Config is what one build's sources are loaded from.
type Config struct {
	// Context has the files that came with the request, as they came.
	Context build.State
	// Dockerfile is the request's text, by which its own ignore file is found. It is empty for a list of steps.
	Dockerfile string
	// Dockerignore, if it is set, replaces the ignore files in the context.
	Dockerignore *string
	// Base returns the files of the built-in template base.
	Base func(ctx context.Context) (build.State, error)
	// Secrets has the build's secrets by their ids. Some ids name the credentials of a URL or a repository.
	Secrets map[string][]byte
	// SSHKeys has the build's private keys by their ids.
	SSHKeys map[string][]string
}

// Loader implements build.Sources for one build.
type Loader struct {
	job    *build.Job
	config Config

	// contextMu is held while the context is loaded, and guards the fields below.
	contextMu sync.Mutex
	// context is nil until the context has been loaded.
	context build.State
	// temporary has the layers that no later build can use.
	temporary []string
}

// New returns the loader of a build.
func New(job *build.Job, config Config) *Loader { return &Loader{job: job, config: config} }

// Load returns the files of a source. They belong to root.
func (l *Loader) Load(ctx context.Context, op *pb.SourceOp, step build.Step) (build.State, error) {
	scheme, _, _ := strings.Cut(op.Identifier, "://")
	switch {
	case op.Identifier == "local://context":
		return l.loadContext(ctx)
	case scheme == "http" || scheme == "https":
		return l.loadURL(ctx, op, step)
	case scheme == "git":
		return l.loadRepository(ctx, op, step)
	}
	return nil, errdefs.New(errdefs.Invalid, "sources of the kind %.50q are not supported", scheme)
}

// Temporary returns the layers to discard once the build has ended. They may hold files that no step has copied.
func (l *Loader) Temporary() []string {
	l.contextMu.Lock()
	defer l.contextMu.Unlock()
	return l.temporary
}

// cacheKey includes the step's network, since what was fetched under wider rules may be forbidden under these.
func cacheKey(step build.Step, values ...any) string {
	return build.KeyOf("source", values, build.NetworkKey(step.Network))
}

// cached returns what an earlier build has stored under a key.
func (l *Loader) cached(key string, step build.Step) (_ build.State, found bool) {
	if step.IgnoreCache {
		return nil, false
	}
	name, found := l.job.Pins.CachedStep(key)
	return build.State{name}, found
}
