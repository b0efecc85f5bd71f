package template

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"strings"

	"ramet/internal/guest"
	"ramet/internal/image/build"
	"ramet/internal/image/build/frontend"
	"ramet/internal/image/build/steps"
	"ramet/internal/image/imagecache"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// Request asks for a build. It has a Dockerfile, or From and Steps, or only Compose.
// Requests with the same JSON share one build, so the fields that only name the result are left out of the JSON.
type Request struct {
	// Name is NAME or NAME:TAG, and Tags are more tags for the same name.
	Name string   `json:"-"`
	Tags []string `json:"-"`
	// Build is an id for this build, which its tags keep.
	Build string `json:"-"`

	Dockerfile string
	From       string
	Steps      []Step
	Compose    *Compose `json:",omitempty"`
	Arguments  map[string]string
	// Dockerignore, if it is set, replaces the ignore files in the context.
	Dockerignore *string `json:",omitempty"`
	// Contexts replace stages and images by name.
	Contexts map[string]string
	// Target is the stage to stop at.
	Target string
	// NoCache runs every step again.
	NoCache bool
	// Pull asks again what the base images' tags stand for.
	Pull bool
	// FreshFrom is the number of the first step that runs again, if any.
	FreshFrom int
	// AtHome drops the base's working directory, so that each command begins in its user's home, and with the variables of a login.
	AtHome bool
	// Network is for the steps, on top of the rules of a template that they start from. The new template keeps the rules.
	Network sandbox.Network
	Access  sandbox.Access
	// Secrets must be in no key, so a request that has any shares its build with no other.
	Secrets steps.Secrets `json:"-"`
	Settings
}

// names returns each NAME:TAG that the result is to have.
func (r *Request) names() []string {
	names := []string{withTag(r.Name)}
	for _, tag := range r.Tags {
		names = append(names, withoutTag(r.Name)+":"+tag)
	}
	return names
}

// Event tells of a build's progress. It has one of Step, Output and Pull.
type Event struct {
	// Step is an instruction that begins, or a remark.
	Step string
	// Number goes with an instruction, and counts from 1 in its stage.
	Number int
	Output string
	Pull   *imagecache.Progress
}

// Build checks a request and stores the build's context, which is a tar or empty.
// The function that it returns does the rest, and must be called.
func (c *Catalog) Build(ctx context.Context, project string, request Request, files io.Reader) (func(watch func(Event)) (Record, error), error) {
	if err := request.normalize(); err != nil {
		return nil, err
	}
	if err := c.checkRequest(ctx, project, request); err != nil {
		return nil, err
	}
	b := &acceptedBuild{catalog: c, project: project, request: request, pins: c.images.NewPinSet(project)}
	if err := b.storeContext(ctx, files); err != nil {
		b.close()
		return nil, fmt.Errorf("the context: %w", err)
	}
	if request.Compose != nil && b.context == nil {
		b.close()
		return nil, errdefs.Field("compose", "needs a context, with the Compose file in it")
	}
	return func(watch func(Event)) (Record, error) { return b.run(ctx, watch) }, nil
}

// normalize writes From and Steps as a Dockerfile.
func (r *Request) normalize() error {
	hasDockerfile := r.Dockerfile != ""
	if r.Compose != nil && !hasDockerfile {
		r.From = cmp.Or(r.From, templatePrefix+sandbox.DockerTemplate)
	}
	if hasDockerfile == r.hasSteps() {
		return errdefs.Field("dockerfile", "give either this, or from and steps")
	}
	if hasDockerfile {
		return nil
	}
	var err error
	r.Dockerfile, err = dockerfileOf(cmp.Or(r.From, templatePrefix+sandbox.BaseTemplate), r.Steps)
	return err
}

// hasSteps reports whether the caller has sent From or Steps, and not a Dockerfile.
func (r *Request) hasSteps() bool { return r.From != "" || r.Steps != nil }

func (r *Request) forFrontend() frontend.Request {
	return frontend.Request{Dockerfile: r.Dockerfile, Arguments: r.Arguments, Target: r.Target, Contexts: r.Contexts, SkipsTriggers: r.hasSteps()}
}

func (c *Catalog) checkRequest(ctx context.Context, project string, r Request) error {
	if len(r.Tags) > MaxTags {
		return errdefs.Field("tags", "are at most %d", MaxTags)
	}
	if err := r.Secrets.Check(); err != nil {
		return err
	}
	if err := checkPoolSize(r.Pool); err != nil {
		return err
	}
	for _, name := range r.names() {
		if err := c.CheckName(name); err != nil {
			return err
		}
	}
	if err := c.frontend.Check(ctx, project, r.forFrontend()); err != nil {
		return err
	}
	// Only the build will show whether a template that it names has Docker.
	mayHaveDocker := strings.Contains(r.Dockerfile, templatePrefix) || len(r.Contexts) > 0
	defaults := guest.Defaults{Docker: mayHaveDocker, Stack: r.Compose.stack()}
	_, err := c.sandboxes.Complete(c.specOf(Record{Defaults: defaults, Settings: r.Settings, Egress: r.Network.Egress()}))
	return err
}

// acceptedBuild is one caller's request. It has its own log and names, and may share its builder with other callers.
type acceptedBuild struct {
	catalog *Catalog
	project string
	request Request
	pins    *imagecache.PinSet
	// context has the layer of the files that came with the request, if there are any.
	context []string
}

func (b *acceptedBuild) storeContext(ctx context.Context, files io.Reader) error {
	buffered := bufio.NewReader(files)
	if _, err := buffered.Peek(1); err == io.EOF {
		return nil
	}
	name, err := b.pins.Unpack(ctx, buffered, "")
	if err != nil {
		return err
	}
	b.context = []string{name}
	return nil
}

func (b *acceptedBuild) close() {
	b.pins.Close()
	b.catalog.images.Discard(b.context...)
}

func (b *acceptedBuild) run(ctx context.Context, watch func(Event)) (Record, error) {
	defer b.close()
	log := b.catalog.logs.begin(b.project, b.request.Build, b.request.names())
	record, err := b.buildAndName(ctx, func(event Event) {
		log.add(event)
		watch(event)
	})
	b.catalog.logs.end(log, err)
	return record, err
}

func (b *acceptedBuild) buildAndName(ctx context.Context, watch func(Event)) (Record, error) {
	c := b.catalog
	key := build.KeyOf(b.project, b.request, b.context)
	if !b.request.Secrets.IsEmpty() {
		key = rand.Text()
	}
	built, err := c.builds.Do(ctx, key, watch, func(ctx context.Context, report func(Event)) (Record, error) {
		return b.newBuilder(report).run(ctx)
	})
	if err != nil {
		return Record{}, err
	}

	if !b.pins.Use(built.Image) {
		return Record{}, errdefs.New(errdefs.Unavailable, "the image was evicted as soon as it was built; the server needs a larger --image-mib")
	}
	c.changing.Lock()
	defer c.changing.Unlock()
	built.Build = b.request.Build
	return c.putLocked(ctx, underNames(built, b.request.names()))
}
