package template

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"strings"

	"ramet/internal/guest"
	"ramet/internal/image/build"
	"ramet/internal/image/build/frontend"
	"ramet/internal/image/imagecache"
	"ramet/internal/image/imageconfig"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// templatePrefix in a FROM names a template, and not an image.
const templatePrefix = frontend.TemplatePrefix

// resolve implements frontend.Resolver. It pins what a FROM or a --from names, and adds it to the builder's bases.
func (b *builder) resolve(ctx context.Context, name string) (imageconfig.Spec, error) {
	if upload, isUpload := strings.CutPrefix(name, frontend.UploadPrefix); isUpload {
		layerName, found := b.pins.CachedStep(uploadKey(upload))
		if !found {
			return imageconfig.Spec{}, errdefs.New(errdefs.Invalid, "the files of a COPY have not been uploaded, or have been evicted since")
		}
		b.addBase(name, build.Base{State: build.State{layerName}})
		return imageconfig.Spec{}, nil
	}

	b.report(Event{Step: fmt.Sprintf("FROM %.200s", name)})
	record, err := b.findBase(ctx, name)
	if err != nil {
		return imageconfig.Spec{}, err
	}
	layers, err := b.pins.LayersOf(record.Image)
	if err != nil {
		return imageconfig.Spec{}, err
	}
	base := build.Base{State: layers, Defaults: record.Defaults, Egress: record.Egress}
	spec := record.Config.SpecOr(record.Defaults)
	if b.request.AtHome {
		base.Defaults.Dir = ""
		base.Defaults.ContainerEnv = false
		spec.WorkingDir = ""
	}
	b.addBase(name, base)
	return spec, nil
}

func (b *builder) addBase(name string, base build.Base) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.bases[name] = base
}

func (b *builder) findBase(ctx context.Context, name string) (Record, error) {
	template, isTemplate := strings.CutPrefix(name, templatePrefix)
	if isTemplate && b.catalog.sandboxes.IsBuiltIn(template) {
		return b.findBuiltIn(ctx, template)
	}
	if isTemplate {
		return b.catalog.pinTemplate(ctx, b.pins, b.project, template)
	}
	pulled, err := b.pins.Get(ctx, imagecache.PullRequest{
		Reference:   name,
		Access:      b.request.Access,
		Refresh:     b.request.Pull,
		WantsConfig: true,
		Watch:       func(progress imagecache.Progress) { b.report(Event{Pull: &progress}) },
	})
	if err != nil {
		return Record{}, err
	}
	if pulled.Config.IsZero() {
		b.warn(fmt.Sprintf("an older release has pulled %.200s, so its ENTRYPOINT, CMD, SHELL and ONBUILD are unknown until it is pulled again", name))
	}
	return Record{Image: pulled.Image, Defaults: pulled.Defaults, Config: pulled.Config}, nil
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

// layersOfBase returns the files of the built-in template base.
func (b *builder) layersOfBase(ctx context.Context) (build.State, error) {
	record, err := b.findBuiltIn(ctx, sandbox.BaseTemplate)
	if err != nil {
		return nil, err
	}
	return b.pins.LayersOf(record.Image)
}
