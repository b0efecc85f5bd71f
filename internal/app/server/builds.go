package server

import (
	"context"
	"errors"
	"io"

	"ramet/internal/guest"
	"ramet/internal/image/build"
	"ramet/internal/sandbox"
	"ramet/internal/sandbox/engine"
)

// buildSandboxes implements template.Sandboxes.
type buildSandboxes struct {
	*engine.Engine
	gateway sandbox.Gateway
}

func (b buildSandboxes) IsBuiltIn(name string) bool { return b.Specs.IsBuiltIn(name) }

func (b buildSandboxes) BuiltIn(ctx context.Context, name string) (sandbox.TemplateSpec, error) {
	return b.Specs.BuiltIn(ctx, name)
}

func (b buildSandboxes) Complete(spec sandbox.TemplateSpec) (sandbox.Resources, error) {
	return b.Specs.ResourcesOf("", spec)
}

func (b buildSandboxes) Try(ctx context.Context, project string, spec sandbox.TemplateSpec) error {
	return b.Pools.Try(ctx, project, spec)
}

func (b buildSandboxes) SetPools(requests []sandbox.PoolRequest) { b.Pools.SetPools(requests) }

func (b buildSandboxes) Create(ctx context.Context, project string, request sandbox.CreateRequest) (sandbox.Record, error) {
	return b.Lifecycle.Create(ctx, project, request)
}

func (b buildSandboxes) WriteLayer(ctx context.Context, project, id string, w io.Writer) error {
	return b.Snapshots.WriteLayer(ctx, project, id, w)
}

func (b buildSandboxes) Delete(ctx context.Context, project, id string) error {
	return b.Lifecycle.Delete(ctx, project, id)
}

func (b buildSandboxes) WriteFile(ctx context.Context, project, id string, file guest.FileRequest, content io.Reader) error {
	opened, err := b.Sessions.OpenBuildStep(ctx, project, id)
	if err != nil {
		return err
	}
	_, err = opened.Write(ctx, file, content)
	return err
}

func (b buildSandboxes) OpenFiles(ctx context.Context, project, id string) (build.Files, error) {
	opened, err := b.Sessions.OpenBuildStep(ctx, project, id)
	if err != nil {
		return nil, err
	}
	return opened, nil
}

func (b buildSandboxes) Run(ctx context.Context, project, id string, command guest.Command, take func(text string)) (guest.Exit, error) {
	opened, err := b.Sessions.OpenBuildStep(ctx, project, id)
	if err != nil {
		return guest.Exit{}, err
	}
	if err := opened.Prepare(&command, "", nil); err != nil {
		return guest.Exit{}, err
	}
	output, err := opened.Run(ctx, command, nil)
	if err != nil {
		return guest.Exit{}, err
	}
	defer output.Close()
	output.WholeCharacters = true
	for {
		chunk, err := output.Next()
		if errors.Is(err, io.EOF) && output.Process.Exit != nil {
			return *output.Process.Exit, output.Process.Exit.ImageError()
		}
		if err != nil {
			return guest.Exit{}, err
		}
		take(string(chunk.Data))
	}
}
