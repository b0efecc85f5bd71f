package template

import (
	"cmp"
	"context"
	"io"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"

	"ramet/internal/guest"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

const (
	// minStepMemoryMiB is more than a sandbox's default, since compilers need more than most programs.
	minStepMemoryMiB = 2048
	// scriptPath is in memory, so the script does not become part of the layer.
	scriptPath = "/dev/shm/script"
	// maxEventRunes keeps events small, since a build keeps its latest ones for the callers that join late.
	maxEventRunes = 2048
)

// runJob is a RUN instruction, ready to run.
type runJob struct {
	command guest.Command
	// script, if it is set, is written to scriptPath first.
	script  string
	network sandbox.Network
}

// runStep runs a command in a sandbox, and makes a layer of what the command has changed.
func (b *builder) runStep(ctx context.Context, s *stage, c *instructions.RunCommand) error {
	argv, script := commandLineOf(c)
	if c.PrependShell {
		argv = append(slices.Clone(s.shell), strings.Join(argv, " "))
	}
	job := runJob{command: guest.Command{Argv: argv, Env: s.variables()}, script: script, network: b.networkOf(s)}
	return b.addLayer(ctx, s, job.cacheKey(s), func(layerTar io.Writer) error {
		return b.inSandbox(ctx, s, layerTar, func(id string) error { return b.execute(ctx, id, job) })
	})
}

// commandLineOf resolves an instruction's here-documents. One that begins with #! becomes a script.
func commandLineOf(c *instructions.RunCommand) (argv []string, script string) {
	if len(c.Files) == 0 {
		return c.CmdLine, ""
	}
	if parser.MustParseHeredoc(c.CmdLine[0]) == nil {
		// The documents are input to a command, so the shell gets them as they were written.
		line := c.CmdLine[0]
		for _, file := range c.Files {
			line += "\n" + file.Data + file.Name
		}
		return []string{line}, ""
	}
	text := c.Files[0].Data
	if c.Files[0].Chomp {
		text = parser.ChompHeredocContent(text)
	}
	if strings.HasPrefix(text, "#!") {
		return []string{scriptPath}, text
	}
	return []string{text}, ""
}

func (j runJob) cacheKey(s *stage) string {
	inputs := []any{"run", s.layers, s.defaults, j.command, j.script, j.network.Secrets}
	// A layer that was made under wider rules may hold what these rules forbid.
	hasRules := j.network.Disabled || j.network.Allow != nil || len(j.network.Deny) > 0
	if hasRules {
		inputs = append(inputs, j.network.Disabled, j.network.Lists)
	}
	return keyOf(inputs...)
}

// inSandbox gives work a sandbox with a stage's files, and then writes what has changed in those.
func (b *builder) inSandbox(ctx context.Context, s *stage, layerTar io.Writer, work func(id string) error) error {
	image, err := b.pins.Assemble(ctx, s.layers)
	if err != nil {
		return err
	}
	sandboxes := b.catalog.sandboxes
	record, err := sandboxes.Create(ctx, b.project, sandbox.CreateRequest{
		Source:  sandbox.Source{Template: sandbox.BuildLabel},
		Spec:    new(b.specForStep(image, s.defaults)),
		TTL:     buildTimeout,
		Network: b.networkOf(s),
	})
	if err != nil {
		return err
	}
	defer sandboxes.Delete(context.WithoutCancel(ctx), b.project, record.ID) //nolint:errcheck // If this fails, the next start ends the sandbox.
	if err := work(record.ID); err != nil {
		return err
	}
	return sandboxes.WriteLayer(ctx, b.project, record.ID, layerTar)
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

func (b *builder) execute(ctx context.Context, id string, job runJob) error {
	if job.script != "" {
		file := guest.FileRequest{Path: scriptPath, User: "root", Mode: new(uint32(0o755))}
		if err := b.catalog.sandboxes.WriteFile(ctx, b.project, id, file, strings.NewReader(job.script)); err != nil {
			return err
		}
	}
	return b.runCommand(ctx, id, job.command, b.reportOutput)
}

func (b *builder) runCommand(ctx context.Context, id string, command guest.Command, output func(text string)) error {
	exit, err := b.catalog.sandboxes.Run(ctx, b.project, id, command, output)
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	if exit.Code == 0 {
		return nil
	}
	if exit.Detail == "" {
		return errdefs.New(errdefs.Invalid, "it ended with code %d", exit.Code)
	}
	return errdefs.New(errdefs.Invalid, "it ended with code %d: %s", exit.Code, exit.Detail)
}

func (b *builder) reportOutput(text string) {
	for part := range slices.Chunk([]rune(text), maxEventRunes) {
		b.report(Event{Output: string(part)})
	}
}
