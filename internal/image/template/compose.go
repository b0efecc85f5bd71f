package template

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"

	"ramet/internal/guest"
	"ramet/internal/guest/docker"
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
func (b *builder) addStack(ctx context.Context, s *stage) error {
	if !s.defaults.Docker {
		return errdefs.Field("compose", "needs a template that is built FROM %s%s", templatePrefix, sandbox.DockerTemplate)
	}
	s.defaults.Stack = b.request.Compose.stack()
	s.defaults.Dir = stackDir

	b.report(Event{Step: "copying the context to " + stackDir})
	wholeContext := copyInstruction{
		SourcesAndDest: instructions.SourcesAndDest{SourcePaths: []string{"."}, DestPath: stackDir + "/"},
		owner:          docker.User,
		// The file is for the images' own builds, and often names .env or what a service mounts.
		keepsIgnored: true,
	}
	if err := b.copyStep(ctx, s, wholeContext); err != nil {
		return fmt.Errorf("the context: %w", err)
	}

	b.report(Event{Step: "pulling and building the stack's images"})
	if b.request.Pull {
		b.ignoreCache = true
	}
	build := docker.Build(*s.defaults.Stack, b.request.Arguments)
	key := runJob{command: build, network: b.networkOf(s)}.cacheKey(s)
	return b.addLayer(ctx, s, key, func(layerTar io.Writer) error {
		return b.inSandbox(ctx, s, layerTar, func(id string) error { return b.saveImages(ctx, id, build) })
	})
}

// saveImages leaves a stack's images among the files of a step's sandbox.
func (b *builder) saveImages(ctx context.Context, id string, build guest.Command) error {
	if err := b.writeLogins(ctx, id); err != nil {
		return err
	}
	steps := []struct {
		what    string
		command guest.Command
	}{
		{"load the images of the template in FROM", docker.Load()},
		{"start Docker", docker.Start()},
		{"pull and build the images", build},
		{"save the images", docker.Save()},
	}
	for _, step := range steps {
		var last lastLine
		err := b.runCommand(ctx, id, step.command, func(text string) {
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
