package server

import (
	"context"
	"errors"
	"io"

	"ramet/internal/guest"
	"ramet/internal/sandbox"
)

// buildSandboxes implements template.Sandboxes.
type buildSandboxes struct{ *sandbox.Manager }

func (b buildSandboxes) WriteFile(ctx context.Context, project, id string, file guest.FileRequest, content io.Reader) error {
	session, err := b.Guest(ctx, project, id)
	if err != nil {
		return err
	}
	_, err = session.Write(ctx, file, content)
	return err
}

func (b buildSandboxes) Run(ctx context.Context, project, id string, command guest.Command, take func(text string)) (guest.Exit, error) {
	session, err := b.Guest(ctx, project, id)
	if err != nil {
		return guest.Exit{}, err
	}
	if err := session.Prepare(&command, "", nil); err != nil {
		return guest.Exit{}, err
	}
	output, err := session.Run(ctx, command, nil)
	if err != nil {
		return guest.Exit{}, err
	}
	defer output.Close()
	output.WholeCharacters = true
	for {
		chunk, err := output.Next()
		if errors.Is(err, io.EOF) && output.Process.Exit != nil {
			return *output.Process.Exit, nil
		}
		if err != nil {
			return guest.Exit{}, err
		}
		take(string(chunk.Data))
	}
}
