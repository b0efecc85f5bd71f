package pool

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	"ramet/internal/guest"
	"ramet/internal/project/quota"
	"ramet/internal/sandbox"
	"ramet/internal/sandbox/tasks"
)

// SpecsConfig is what Specs is made from.
type SpecsConfig struct {
	// BuiltIns must have sandbox.BaseTemplate.
	BuiltIns map[string]sandbox.Template
	Catalog  sandbox.Catalog
	Quotas   *quota.Tracker
	Limits   sandbox.Limits
	Tasks    *tasks.Group
}

// Specs finds what a template or an image is made from, be it built in or a project's own.
type Specs struct {
	SpecsConfig

	mu     sync.Mutex
	images map[string]*imageBuild
}

// imageBuild is one call of a built-in template's Image.
type imageBuild struct {
	done chan struct{}
	path string
	err  error
}

// NewSpecs builds nothing yet.
func NewSpecs(config SpecsConfig) *Specs {
	return &Specs{SpecsConfig: config, images: make(map[string]*imageBuild)}
}

// IsBuiltIn reports whether a template is one of the server's own.
func (s *Specs) IsBuiltIn(name string) bool {
	return s.BuiltIns[name].Image != nil
}

// Find builds or pulls the image if need be. The image stays on the disk until release is called.
func (s *Specs) Find(ctx context.Context, project string, source sandbox.Source) (_ sandbox.TemplateSpec, release func(), err error) {
	if !s.IsBuiltIn(source.Template) {
		return s.Catalog.Find(ctx, project, source)
	}
	spec, err := s.BuiltIn(ctx, source.Template)
	return spec, func() {}, err
}

// BuiltIn returns one of the server's own templates. The first call on a host may take minutes.
func (s *Specs) BuiltIn(ctx context.Context, name string) (sandbox.TemplateSpec, error) {
	build := s.startBuild(name)
	select {
	case <-build.done:
	case <-ctx.Done(): // The build goes on for the next caller.
		return sandbox.TemplateSpec{}, context.Cause(ctx)
	}
	if build.err != nil {
		return sandbox.TemplateSpec{}, build.err
	}
	spec := s.PeekBuiltIn(name)
	spec.Image = build.path
	return spec, nil
}

// PeekBuiltIn is BuiltIn without the image. Another name gives an empty spec.
func (s *Specs) PeekBuiltIn(name string) sandbox.TemplateSpec {
	t := s.BuiltIns[name]
	return sandbox.TemplateSpec{
		Defaults:  guest.Defaults{User: t.User, Env: t.Env, Docker: t.Docker},
		Startup:   t.Startup,
		Resources: sandbox.Resources{MemoryMiB: t.MemoryMiB},
		BuiltIn:   s.IsBuiltIn(name),
		Preload:   t.Preload,
		WarmUp:    t.WarmUp,
	}
}

// startBuild returns the build that is done or in progress, if there is one.
func (s *Specs) startBuild(name string) *imageBuild {
	s.mu.Lock()
	defer s.mu.Unlock()
	if build := s.images[name]; build != nil {
		return build
	}
	build := &imageBuild{done: make(chan struct{})}
	s.images[name] = build
	s.Tasks.Go(func() {
		defer close(build.done)
		build.path, build.err = s.BuiltIns[name].Image(s.Tasks.Context())
		if build.err != nil {
			s.forgetBuild(name) // The next create tries again.
		}
	})
	return build
}

func (s *Specs) forgetBuild(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.images, name)
}

// BuiltInsHere returns the server's own templates that have been used since its start.
func (s *Specs) BuiltInsHere() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.images))
}

// SizeOver fills in what some resources leave open from a template's, and then from the project's isolation.
func (s *Specs) SizeOver(project string, asked sandbox.Resources, spec sandbox.TemplateSpec) sandbox.Resources {
	settings, _ := s.Quotas.Get(project)
	asked.Isolation = cmp.Or(asked.Isolation, spec.Resources.Isolation, settings.Isolation)
	asked.CPUs = cmp.Or(asked.CPUs, spec.Resources.CPUs)
	asked.MemoryMiB = cmp.Or(asked.MemoryMiB, spec.Resources.MemoryMiB)
	asked.DiskMiB = cmp.Or(asked.DiskMiB, spec.Resources.DiskMiB)
	if spec.Defaults.Docker {
		asked.MemoryMiB = cmp.Or(asked.MemoryMiB, min(sandbox.DockerMemoryMiB, s.Limits.Largest().MemoryMiB))
	}
	return asked
}

// ResourcesOf returns what a template's sandboxes get unless they ask, or why they cannot run here. project may be empty.
func (s *Specs) ResourcesOf(project string, spec sandbox.TemplateSpec) (sandbox.Resources, error) {
	request := sandbox.CreateRequest{Resources: s.SizeOver(project, sandbox.Resources{}, spec)}
	if err := request.Normalize(s.Limits); err != nil {
		return request.Resources, err
	}
	if err := sandbox.CheckDefaults(spec.Defaults); err != nil {
		return request.Resources, err
	}
	if err := spec.CheckStartup(); err != nil {
		return request.Resources, err
	}
	return request.Resources, spec.Egress.Network().Validate()
}
