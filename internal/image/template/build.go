package template

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"time"

	"ramet/internal/image/builtin"
	"ramet/internal/image/imagecache"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// Request asks for a build. It has a Dockerfile, or From and Steps.
type Request struct {
	// Name is NAME or NAME:TAG, and Tags are more for it.
	Name string   `json:"-"`
	Tags []string `json:"-"`

	// Build is a name for this one, which its tags keep.
	Build string `json:"-"`

	Dockerfile string
	From       string
	Steps      []Step
	Arguments  map[string]string
	// Target is the stage to stop at.
	Target string
	// NoCache runs every step again, and Pull asks again what the base images' tags stand for.
	NoCache, Pull bool
	// FreshFrom is the number of the first step that runs again, if any.
	FreshFrom int
	// AtHome drops the base's working directory, so that each command begins at its user's home.
	AtHome bool
	// Network is that of the steps, over the rules of a template that they start from. The template keeps its rules.
	Network sandbox.Network
	Access  sandbox.Access
	Settings
}

// Event tells of a build's progress. It has one of its fields.
type Event struct {
	// Step is an instruction that begins, or a remark.
	Step string
	// Number goes with an instruction, and counts from 1 in its stage.
	Number int
	Output string
	Pull   *imagecache.Progress
}

const buildTimeout = 2 * time.Hour

// Build checks a request and stores its context, which is a tar or nothing. The
// function that it returns does the rest, and must be called.
func (c *Catalog) Build(ctx context.Context, project string, request Request, files io.Reader) (func(watch func(Event)) (Record, error), error) {
	names, err := c.check(&request)
	if err != nil {
		return nil, err
	}
	desk, contextLayer := c.library.Desk(project), ""
	if buffered := bufio.NewReader(files); hasMore(buffered) {
		if contextLayer, err = desk.Unpack(ctx, buffered, ""); err != nil {
			desk.Close()
			return nil, fmt.Errorf("the context: %w", err)
		}
	}
	return func(watch func(Event)) (record Record, err error) {
		defer func() {
			if desk.Close(); contextLayer != "" {
				c.library.Discard(contextLayer)
			}
		}()
		c.logged(project, request.Build, names, func(note func(Event)) error {
			built, buildErr := c.builds.Do(ctx, keyOf(project, request, contextLayer), func(event Event) {
				note(event)
				watch(event)
			}, func(ctx context.Context, tell func(Event)) (Record, error) {
				return c.run(ctx, project, request, contextLayer, tell)
			})
			record, err = c.put(ctx, names, func() (Record, error) {
				if buildErr == nil && !desk.Use(built.Image) {
					buildErr = errdefs.New(errdefs.Unavailable, "the image was evicted as soon as it was built; the server needs a larger --image-mib")
				}
				built.Build = request.Build
				return built, buildErr
			})
			return err
		})
		return record, err
	}, nil
}

func hasMore(r *bufio.Reader) bool {
	_, err := r.Peek(1)
	return err != io.EOF
}

func keyOf(things ...any) string {
	encoded, _ := json.Marshal(things) // Plain data always encodes, and maps come out sorted.
	return fmt.Sprintf("%x", sha256.Sum256(encoded))
}

// check leaves the request with a Dockerfile, and returns its names.
func (c *Catalog) check(r *Request) (names []string, err error) {
	if (r.Dockerfile == "") == (r.From == "" && r.Steps == nil) {
		return nil, errdefs.Field("dockerfile", "give either this, or from and steps")
	} else if r.Dockerfile == "" {
		if r.Dockerfile, err = dockerfileOf(cmp.Or(r.From, templatePrefix+sandbox.BaseTemplate), r.Steps); err != nil {
			return nil, err
		}
	}
	if len(r.Tags) > MaxTags {
		return nil, errdefs.Field("tags", "are at most %d", MaxTags)
	} else if r.Pool < 0 || r.Pool > sandbox.MaxPool {
		return nil, errPoolSize
	}
	bare, _, _ := strings.Cut(r.Name, ":")
	names = []string{withTag(r.Name)}
	for _, tag := range r.Tags {
		names = append(names, bare+":"+tag)
	}
	for _, name := range names {
		err = cmp.Or(err, c.CheckName(name))
	}
	_, parseErr := parseDockerfile(r.Dockerfile)
	_, sizeErr := c.sandboxes.Complete(c.blueprintOf(Record{Settings: r.Settings, Egress: r.Network.Egress()}))
	return names, cmp.Or(err, parseErr, sizeErr)
}

// run builds a template, all but its name.
func (c *Catalog) run(ctx context.Context, project string, request Request, contextLayer string, tell func(Event)) (Record, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, buildTimeout, errdefs.New(errdefs.LimitReached, "a build may take at most %v", buildTimeout))
	defer cancel()
	b := &builder{Catalog: c, ctx: ctx, project: project, request: request, desk: c.library.Desk(project), tell: tell}
	if contextLayer != "" {
		b.context = []string{contextLayer}
		b.desk.Use(contextLayer + builtin.IndexExtension) // Whoever has brought it may leave first.
	}
	record, err := b.build()
	if err == nil && request.Startup != (sandbox.Startup{}) {
		tell(Event{Step: "starting it"})
	}
	if err == nil {
		err = c.sandboxes.Try(ctx, project, c.blueprintOf(record))
	}
	if err == nil {
		err = c.library.Share(ctx, project, record.Image)
	}
	if err != nil {
		record.Image = ""
	}
	b.desk.DiscardMade(record.Image)
	b.desk.Close()
	if b.unpacked != nil {
		c.library.Discard(b.unpacked...)
	}
	return record, err
}
