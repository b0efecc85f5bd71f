package template

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"ramet/internal/guest"
	"ramet/internal/image/build"
	"ramet/internal/image/build/sources"
	"ramet/internal/image/build/steps"
	"ramet/internal/image/builtin"
	"ramet/internal/image/imagecache"
	"ramet/internal/image/imageconfig"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

const (
	// minStepMemoryMiB is more than a sandbox's default, since compilers need more than most programs.
	minStepMemoryMiB = 2048
	// maxEventRunes keeps events small, since a build keeps its latest ones for the callers that join late.
	maxEventRunes = 2048
)

// builder carries out one request.
type builder struct {
	catalog *Catalog
	project string
	request Request
	// pins are the builder's own, since the caller who began the build may leave before the others.
	pins   *imagecache.PinSet
	report func(Event)
	// context has the layer of the files that came with the request, if there are any.
	context []string
	solver  *build.Solver
	sources *sources.Loader

	// mu guards bases while images are resolved.
	mu    sync.Mutex
	bases map[string]build.Base
}

// draft is a template before its image is assembled.
type draft struct {
	state    build.State
	defaults guest.Defaults
	startup  sandbox.Startup
	config   imageconfig.Spec
	network  sandbox.Network
}

func (a *acceptedBuild) newBuilder(report func(Event)) *builder {
	b := &builder{
		catalog: a.catalog,
		project: a.project,
		request: a.request,
		pins:    a.catalog.images.NewPinSet(a.project),
		report:  report,
		context: a.context,
		bases:   map[string]build.Base{"": {Defaults: imageconfig.Defaults(imageconfig.Spec{})}},
	}
	job := &build.Job{Project: b.project, Pins: b.pins, Sandboxes: b.catalog.sandboxes, SpecFor: b.specForStep}
	b.sources = sources.New(job, b.sourcesConfig())
	b.solver = &build.Solver{
		Job:       job,
		Runner:    steps.New(job, steps.Config{Secrets: b.request.Secrets, CacheLocks: &b.catalog.cacheLocks}),
		Sources:   b.sources,
		Log:       &build.Log{Begin: b.reportStep, Output: b.reportOutput, ShowsLines: !b.request.hasSteps()},
		Network:   b.request.Network,
		NoCache:   b.request.NoCache,
		FreshFrom: b.request.FreshFrom,
	}
	return b
}

func (b *builder) sourcesConfig() sources.Config {
	config := sources.Config{Context: b.context, Dockerignore: b.request.Dockerignore, Base: b.layersOfBase}
	config.Secrets = b.request.Secrets.Values
	config.SSHKeys = b.request.Secrets.SSHKeys
	if !b.request.hasSteps() {
		config.Dockerfile = b.request.Dockerfile
	}
	return config
}

// run returns a template that has no name yet. It removes the images of the steps in between, and keeps their layers.
func (b *builder) run(ctx context.Context) (Record, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, build.Timeout, errdefs.New(errdefs.LimitReached, "a build may take at most %v", build.Timeout))
	defer cancel()
	for _, name := range b.context {
		b.pins.Use(name + builtin.IndexExtension)
	}
	record, err := b.buildAndTry(ctx)
	if err == nil {
		// The callers pin the image as soon as this returns. Until then no prune must find it unused.
		result := b.catalog.images.NewPinSet(b.project)
		defer result.Close()
		result.Use(record.Image)
	}
	b.pins.DiscardAssembled(record.Image)
	b.pins.Close()
	b.catalog.images.Discard(b.sources.Temporary()...)
	b.catalog.images.Discard(b.context...) // A caller who has left early could not, since these pins still held it.
	return record, err
}

// buildAndTry returns an empty record with any error.
func (b *builder) buildAndTry(ctx context.Context) (Record, error) {
	release, err := b.catalog.slots.acquire(ctx, b.project, b.report)
	if err != nil {
		return Record{}, err
	}
	defer release()
	d, err := b.buildTarget(ctx)
	if err != nil {
		return Record{}, err
	}
	if b.request.Compose != nil {
		if err := b.addStack(ctx, d); err != nil {
			return Record{}, err
		}
	}
	record := Record{
		Project:  b.project,
		Defaults: d.defaults,
		Settings: b.request.Settings,
		Egress:   d.network.Egress(),
		Bytes:    b.catalog.images.BytesOf(d.state),
		BuiltAt:  time.Now().UTC(),
	}
	record.Startup = d.startup
	record.Config, err = imageconfig.New(d.config)
	if err != nil {
		return Record{}, err
	}
	record.Image, err = b.pins.Assemble(ctx, d.state)
	if err != nil {
		return Record{}, err
	}
	if b.catalog.specOf(record).StartsPrograms() {
		b.report(Event{Step: "starting it"})
	}
	if err := b.catalog.sandboxes.Try(ctx, b.project, b.catalog.specOf(record)); err != nil {
		return Record{}, err
	}
	if err := b.catalog.images.Share(ctx, b.project, record.Image); err != nil {
		return Record{}, err
	}
	return record, nil
}

func (b *builder) buildTarget(ctx context.Context) (*draft, error) {
	graph, err := b.catalog.frontend.Convert(ctx, b.project, b.request.forFrontend(), b.resolve)
	if err != nil {
		return nil, err
	}
	if !b.request.hasSteps() {
		for _, warning := range graph.Warnings {
			b.warn(warning)
		}
	}
	base := b.bases[graph.Base()]
	d := &draft{defaults: defaultsOf(graph.Config, base.Defaults), config: graph.Config, network: b.request.Network.Inheriting(base.Egress)}
	d.startup, err = withEntrypoint(b.request.Startup, graph.Config, "start.use_entrypoint")
	if err != nil {
		return nil, err
	}
	if err := d.check(); err != nil {
		return nil, fmt.Errorf("the template: %w", err)
	}
	d.state, err = b.solver.Solve(ctx, graph, b.bases)
	return d, err
}

// check refuses, before any step runs, what no sandbox could be made from.
func (d *draft) check() error {
	if _, err := imageconfig.New(d.config); err != nil {
		return err
	}
	if err := (sandbox.TemplateSpec{Defaults: d.defaults, Startup: d.startup}).CheckStartup(); err != nil {
		return err
	}
	return sandbox.CheckDefaults(d.defaults)
}

// defaultsOf returns a base's defaults with the user, directory and variables that a Dockerfile has ended with.
func defaultsOf(config imageconfig.Spec, base guest.Defaults) guest.Defaults {
	own := imageconfig.Defaults(config)
	defaults := base
	defaults.User = own.User
	defaults.Env = own.Env
	if config.WorkingDir != "" {
		defaults.Dir = own.Dir
	}
	return defaults
}

func (b *builder) specForStep(image string, defaults guest.Defaults) sandbox.TemplateSpec {
	// What a RUN did with a daemon would be lost, since Docker's storage is not part of a layer.
	defaults.Docker = false
	defaults.Stack = nil
	wanted := b.request.Settings
	settings := Settings{Isolation: wanted.Isolation, CPUs: wanted.CPUs, DiskMiB: wanted.DiskMiB, MemoryMiB: max(wanted.MemoryMiB, minStepMemoryMiB)}
	spec := b.catalog.specOf(Record{Image: image, Defaults: defaults, Settings: settings})
	if _, err := b.catalog.sandboxes.Complete(spec); err != nil {
		spec.Resources.MemoryMiB = wanted.MemoryMiB // The host is too small for more.
	}
	return spec
}

func (b *builder) reportStep(title string, number int) { b.report(Event{Step: title, Number: number}) }

func (b *builder) reportOutput(text string) {
	for part := range slices.Chunk([]rune(text), maxEventRunes) {
		b.report(Event{Output: string(part)})
	}
}

func (b *builder) warn(text string) { b.reportOutput("warning: " + text + "\n") }
