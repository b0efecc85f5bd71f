package template

import (
	"context"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"ramet/internal/guest"
	"ramet/internal/image/imagecache"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// templatePrefix in a FROM names a template, and not an image.
const templatePrefix = "template:"

// stage is an image while it is being built.
type stage struct {
	// index is the stage's place in its Dockerfile.
	index     int
	layers    []string
	defaults  guest.Defaults
	arguments variables
	shell     []string
	// egress has the rules of the template that the stage starts from.
	egress sandbox.Egress
}

// derive returns a stage that starts from this one, and shares nothing that an instruction changes.
func (s *stage) derive(index int) *stage {
	derived := *s
	derived.index = index
	derived.layers = slices.Clone(s.layers)
	derived.defaults.Env = make(map[string]string)
	maps.Copy(derived.defaults.Env, s.defaults.Env)
	derived.arguments = make(variables)
	maps.Copy(derived.arguments, s.arguments)
	return &derived
}

// variables returns all that the stage's next instruction can see.
func (s *stage) variables() variables {
	all := variables{"PATH": guest.DefaultPath}
	maps.Copy(all, s.arguments)
	maps.Copy(all, s.defaults.Env)
	return all
}

// absolute resolves a path against the stage's working directory.
func (s *stage) absolute(name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join("/", s.defaults.Dir, name)
}

// resolveBase returns what a stage's FROM names.
func (b *builder) resolveBase(ctx context.Context, index int) (*stage, error) {
	name, err := b.expand(b.stages[index].BaseName, b.globals)
	if err != nil {
		return nil, err
	}
	platform, err := b.expand(b.stages[index].Platform, b.globals)
	if err != nil {
		return nil, err
	}
	if platform != "" && !strings.HasPrefix(platform, hostPlatform) {
		return nil, errdefs.Field("dockerfile", "FROM is for %.50s, and this host is %s", platform, hostPlatform)
	}
	return b.resolve(ctx, name, index)
}

// resolve returns what a FROM or a --from names: a stage before the given index, a template or an image.
func (b *builder) resolve(ctx context.Context, name string, before int) (*stage, error) {
	if index := b.stageNamed(name, before); index >= 0 {
		return b.buildStage(ctx, index)
	}
	if index, err := strconv.Atoi(name); err == nil && index >= 0 && index < before {
		return b.buildStage(ctx, index)
	}
	b.report(Event{Step: fmt.Sprintf("FROM %.200s", name)})
	base, err := b.findBase(ctx, name)
	if err != nil {
		return nil, err
	}
	s := &stage{defaults: base.Defaults, shell: []string{"/bin/sh", "-c"}, egress: base.Egress}
	if base.Image == "" {
		return s, nil
	}
	s.layers, err = b.pins.LayersOf(base.Image)
	if err != nil {
		return nil, err
	}
	return s, nil
}

// findBase returns a record without an image for scratch.
func (b *builder) findBase(ctx context.Context, name string) (Record, error) {
	if name == "scratch" {
		return Record{Defaults: guest.Defaults{User: "root", Dir: "/"}}, nil
	}
	template, isTemplate := strings.CutPrefix(name, templatePrefix)
	if isTemplate && b.catalog.sandboxes.IsBuiltIn(template) {
		return b.findBuiltIn(ctx, template)
	}
	if isTemplate {
		return b.catalog.pinTemplate(ctx, b.pins, b.project, template)
	}
	pulled, err := b.pins.Get(ctx, imagecache.PullRequest{
		Reference: name,
		Access:    b.request.Access,
		Refresh:   b.request.Pull,
		Watch:     func(progress imagecache.Progress) { b.report(Event{Pull: &progress}) },
	})
	return Record{Image: pulled.Image, Defaults: pulled.Defaults}, err
}

func (b *builder) findBuiltIn(ctx context.Context, name string) (Record, error) {
	spec, err := b.catalog.sandboxes.BuiltIn(ctx, name)
	if err != nil {
		return Record{}, err
	}
	defaults := guest.Defaults{User: sandbox.DefaultUser, Dir: "/home/" + sandbox.DefaultUser}
	if spec.Defaults.User == "root" {
		defaults = guest.Defaults{User: "root", Dir: "/root"}
	}
	defaults.Env = maps.Clone(spec.Defaults.Env)
	defaults.Docker = spec.Defaults.Docker
	return Record{Image: filepath.Base(spec.Image), Defaults: defaults}, nil
}
