package template

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"strings"

	"ramet/internal/guest"
	"ramet/internal/guest/docker"
	"ramet/internal/image/build"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// stackDir gets the whole context of a build from a Compose file. Compose names the project after it.
const stackDir = "/app"

// Compose asks for a stack on top of a build's other steps. Docker's own Compose reads the files, in a sandbox.
type Compose struct {
	// Files are paths in the build's context. Without any, Compose looks for its usual names.
	Files []string
}

func (c *Compose) stack() *guest.Stack {
	if c == nil {
		return nil
	}
	return &guest.Stack{Dir: stackDir, Files: c.Files}
}

// addStack adds a layer with the build's context, and another with the images that its Compose files name.
func (b *builder) addStack(ctx context.Context, d *draft) error {
	if !d.defaults.Docker {
		return errdefs.Field("compose", "needs a template that is built FROM %s%s", templatePrefix, sandbox.DockerTemplate)
	}
	d.defaults.Stack = b.request.Compose.stack()
	d.defaults.Dir = stackDir
	d.config.WorkingDir = stackDir

	b.report(Event{Step: "copying the context to " + stackDir})
	// The .dockerignore does not apply. It is for the images' own builds, and often names .env or what a service mounts.
	withFiles, err := b.solver.CopyAll(ctx, d.state, b.context, stackDir, docker.User)
	if err != nil {
		return fmt.Errorf("the context: %w", err)
	}

	b.report(Event{Step: "pulling and building the stack's images"})
	command := docker.Build(*d.defaults.Stack, b.request.Arguments)
	d.state, err = b.solver.Apply(ctx, build.Change{
		Lower:       withFiles,
		Key:         build.KeyOf("stack", d.defaults, command, build.NetworkKey(d.network)),
		IgnoreCache: b.request.NoCache || b.request.Pull,
		Make:        func(ctx context.Context) (build.State, error) { return b.addImages(ctx, d, withFiles, command) },
	})
	return err
}

func (b *builder) addImages(ctx context.Context, d *draft, lower build.State, command guest.Command) (build.State, error) {
	job := b.solver.Job
	name, err := job.UnpackOutputOf(ctx, func(layerTar io.Writer) error {
		return job.InSandbox(ctx, lower, d.defaults, d.network, func(id string) error {
			if err := b.saveImages(ctx, id, command); err != nil {
				return err
			}
			return job.Sandboxes.WriteLayer(ctx, b.project, id, layerTar)
		})
	})
	if err != nil {
		return nil, err
	}
	return lower.With(name), nil
}

// saveImages leaves a stack's images among the files of a step's sandbox.
func (b *builder) saveImages(ctx context.Context, id string, buildImages guest.Command) error {
	if err := b.writeLogins(ctx, id); err != nil {
		return err
	}
	steps := []struct {
		what    string
		command guest.Command
	}{
		{"load the images of the template in FROM", docker.Load()},
		{"start Docker", docker.Start()},
		{"pull and build the images", buildImages},
		{"save the images", docker.Save()},
	}
	for _, step := range steps {
		var last lastLine
		err := b.solver.Job.RunCommand(ctx, id, step.command, func(text string) {
			last.add(text)
			b.reportOutput(text)
		})
		if err != nil {
			return fmt.Errorf("compose: %s: %w: %s", step.what, err, last)
		}
	}
	return nil
}

// writeLogins gives Docker the caller's logins. The server's own stay out of every sandbox, even an admin's.
func (b *builder) writeLogins(ctx context.Context, id string) error {
	logins := make(map[string]docker.Login)
	for registry, credential := range b.request.Access.Credentials {
		logins[registry] = docker.Login(credential)
	}
	file := guest.FileRequest{Path: docker.ConfigFile, User: docker.User, Mode: new(uint32(0o600))}
	return b.catalog.sandboxes.WriteFile(ctx, b.project, id, file, bytes.NewReader(docker.Config(logins)))
}

// lastLine keeps the end of an output, where Docker says why it has failed.
type lastLine struct{ text string }

func (l *lastLine) add(text string) {
	const most = 1000
	l.text += text
	l.text = l.text[max(0, len(l.text)-most):]
}

func (l lastLine) String() string {
	text := strings.TrimSpace(l.text)
	return strings.ToValidUTF8(text[strings.LastIndexByte(text, '\n')+1:], "")
}
