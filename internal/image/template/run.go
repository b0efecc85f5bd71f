package template

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"

	"ramet/internal/guest"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// A step gets at least this much memory, since compilers want more than most programs.
const stepMemoryMiB = 2048

// scriptPath is in memory, so it is no part of the layer.
const scriptPath = "/dev/shm/script"

func (b *builder) runStep(s *stage, c *instructions.RunCommand) error {
	argv, script := c.CmdLine, ""
	if len(c.Files) > 0 && parser.MustParseHeredoc(argv[0]) != nil {
		if argv = []string{c.Files[0].Data}; c.Files[0].Chomp {
			argv[0] = parser.ChompHeredocContent(argv[0])
		}
		if strings.HasPrefix(argv[0], "#!") {
			argv, script = []string{scriptPath}, argv[0]
		}
	} else {
		for _, file := range c.Files {
			argv = []string{argv[0] + "\n" + file.Data + file.Name}
		}
	}
	if c.PrependShell {
		argv = append(slices.Clone(s.shell), strings.Join(argv, " "))
	}
	command := guest.Command{Argv: argv, Env: s.variables()}
	network := b.networkOf(s)
	inputs := []any{"run", s.layers, s.defaults, command, script, network.Secrets}
	if network.Disabled || network.Allow != nil || len(network.Deny) > 0 { // A layer that was made under wider rules may hold what these forbid.
		inputs = append(inputs, network.Disabled, network.Lists)
	}
	return b.addLayer(s, keyOf(inputs...), func(w io.Writer) error {
		image, err := b.desk.Assemble(b.ctx, s.layers)
		if err != nil {
			return err
		}
		blueprint := b.blueprintOf(Record{Image: image, Defaults: s.defaults, Settings: Settings{Isolation: b.request.Isolation, CPUs: b.request.CPUs, DiskMiB: b.request.DiskMiB}})
		blueprint.Resources.MemoryMiB = max(b.request.MemoryMiB, stepMemoryMiB)
		if _, err := b.sandboxes.Complete(blueprint); err != nil {
			blueprint.Resources.MemoryMiB = b.request.MemoryMiB // The host is small.
		}
		record, err := b.sandboxes.Create(b.ctx, b.project, sandbox.CreateRequest{
			Source: sandbox.Source{Template: sandbox.BuildLabel}, Spec: &blueprint, TTL: buildTimeout, Network: network,
		})
		if err != nil {
			return err
		}
		defer b.sandboxes.Delete(context.WithoutCancel(b.ctx), b.project, record.ID) //nolint:errcheck // The next start ends it otherwise.
		if err := b.execute(record.ID, command, script); err != nil {
			return err
		}
		return b.sandboxes.WriteLayer(b.ctx, b.project, record.ID, w)
	})
}

func (b *builder) execute(id string, command guest.Command, script string) error {
	g, err := b.sandboxes.Guest(b.ctx, b.project, id)
	if err == nil && script != "" {
		_, err = g.Write(b.ctx, guest.FileRequest{Path: scriptPath, User: "root", Mode: new(uint32(0o755))}, strings.NewReader(script))
	}
	if err != nil {
		return err
	} else if err := g.Prepare(&command, "", nil); err != nil {
		return err
	}
	output, err := g.Run(b.ctx, command, nil)
	if err != nil {
		return err
	}
	defer output.Close()
	for output.WholeCharacters = true; ; {
		chunk, err := output.Next()
		switch exit := output.Process.Exit; {
		case err == nil:
			for part := range slices.Chunk([]rune(string(chunk.Data)), 2048) { // Events are kept for a while.
				b.tell(Event{Output: string(part)})
			}
		case !errors.Is(err, io.EOF) || exit == nil:
			return cmp.Or(context.Cause(b.ctx), err)
		case exit.Code != 0:
			return errdefs.New(errdefs.Invalid, "%s", strings.TrimSuffix(fmt.Sprintf("it ended with code %d: %s", exit.Code, exit.Detail), ": "))
		default:
			return nil
		}
	}
}
