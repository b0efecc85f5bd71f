package template

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"

	"ramet/internal/guest"
	"ramet/internal/image/builtin"
	"ramet/internal/image/imagecache"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// builder carries out one Dockerfile.
type builder struct {
	catalog *Catalog
	project string
	request Request
	// pins are the builder's own, since the caller who began the build may leave before the others.
	pins   *imagecache.PinSet
	report func(Event)
	// context has the layer of the files that came with the request, if there are any.
	context []string

	*recipe
	// globals are the arguments that are declared before the first FROM.
	globals variables
	// built has the stages that are finished, by their index.
	built map[int]*stage
	// ignoreCache is set once the steps must run even if they have run before.
	ignoreCache bool
	// archives are the layers into which ADD has unpacked archives, only to copy from them.
	archives []string
}

func (b *acceptedBuild) newBuilder(report func(Event)) *builder {
	return &builder{
		catalog:     b.catalog,
		project:     b.project,
		request:     b.request,
		pins:        b.catalog.images.NewPinSet(b.project),
		report:      report,
		context:     b.context,
		globals:     platformArguments(),
		built:       make(map[int]*stage),
		ignoreCache: b.request.NoCache,
	}
}

const hostPlatform = "linux/" + runtime.GOARCH

// platformArguments returns the arguments that Docker defines for every build.
func platformArguments() variables {
	arguments := make(variables)
	for _, prefix := range []string{"TARGET", "BUILD"} {
		arguments[prefix+"OS"] = "linux"
		arguments[prefix+"ARCH"] = runtime.GOARCH
		arguments[prefix+"PLATFORM"] = hostPlatform
	}
	return arguments
}

// run returns a template that has no name yet. It removes the images of the steps in between, and keeps their layers.
func (b *builder) run(ctx context.Context) (Record, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, buildTimeout, errdefs.New(errdefs.LimitReached, "a build may take at most %v", buildTimeout))
	defer cancel()
	for _, name := range b.context {
		b.pins.Use(name + builtin.IndexExtension)
	}
	record, err := b.buildAndTry(ctx)
	b.pins.DiscardAssembled(record.Image)
	b.pins.Close()
	b.catalog.images.Discard(b.archives...)
	return record, err
}

// buildAndTry returns an empty record with any error.
func (b *builder) buildAndTry(ctx context.Context) (Record, error) {
	s, err := b.buildTarget(ctx)
	if err != nil {
		return Record{}, err
	}
	if b.request.Compose != nil {
		if err := b.addStack(ctx, s); err != nil {
			return Record{}, err
		}
	}
	record := Record{
		Project:  b.project,
		Defaults: s.defaults,
		Settings: b.request.Settings,
		Egress:   b.networkOf(s).Egress(),
		Bytes:    b.catalog.images.BytesOf(s.layers),
		BuiltAt:  time.Now().UTC(),
	}
	record.Image, err = b.pins.Assemble(ctx, s.layers)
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

func (b *builder) buildTarget(ctx context.Context) (*stage, error) {
	var err error
	b.recipe, err = parseDockerfile(b.request.Dockerfile)
	if err != nil {
		return nil, err
	}
	for _, command := range b.arguments {
		if err := b.declare(&command, b.globals, b.globals); err != nil {
			return nil, err
		}
	}
	if b.request.Target == "" {
		return b.buildStage(ctx, len(b.stages)-1)
	}
	target := b.stageNamed(b.request.Target, len(b.stages))
	if target < 0 {
		return nil, errdefs.Field("target", "the Dockerfile has no stage %.100q", b.request.Target)
	}
	return b.buildStage(ctx, target)
}

// stageNamed returns the index of a stage that comes before another, or -1.
func (b *builder) stageNamed(name string, before int) int {
	return slices.IndexFunc(b.stages[:before], func(s instructions.Stage) bool { return s.Name != "" && strings.EqualFold(s.Name, name) })
}

// buildStage builds a stage, and of the earlier stages only those that it uses.
func (b *builder) buildStage(ctx context.Context, index int) (*stage, error) {
	if s := b.built[index]; s != nil {
		return s, nil
	}
	base, err := b.resolveBase(ctx, index)
	if err != nil {
		return nil, err
	}
	s := base.derive(index)
	if b.request.AtHome {
		s.defaults.Dir = ""
	}
	for i, command := range b.stages[index].Commands {
		line := fmt.Sprintf("%.200s", command)
		number := i + 1
		b.report(Event{Step: line, Number: number})
		if number == b.request.FreshFrom {
			b.ignoreCache = true
		}
		if err := b.apply(ctx, s, command); err != nil {
			return nil, fmt.Errorf("%s: %w", line, err)
		}
	}
	b.built[index] = s
	return s, nil
}

// apply carries out one instruction.
func (b *builder) apply(ctx context.Context, s *stage, command instructions.Command) error {
	if err := context.Cause(ctx); err != nil {
		return err
	}
	known := s.variables()
	if err := b.expandCommand(command, known); err != nil {
		return err
	}
	switch c := command.(type) {
	case *instructions.ArgCommand:
		return b.declare(c, s.arguments, known)
	case *instructions.EnvCommand:
		for _, pair := range c.Env {
			s.defaults.Env[pair.Key] = pair.Value
		}
		return sandbox.CheckDefaults(s.defaults)
	case *instructions.UserCommand:
		s.defaults.User = cmp.Or(c.User, "root")
	case *instructions.ShellCommand:
		s.shell = c.Shell
	case *instructions.WorkdirCommand:
		s.defaults.Dir = s.absolute(c.Path)
		return b.makeWorkDir(ctx, s)
	case *instructions.RunCommand:
		return b.runStep(ctx, s, c)
	case *instructions.CopyCommand:
		return b.copyStep(ctx, s, copyInstruction{SourcesAndDest: c.SourcesAndDest, from: c.From, owner: c.Chown, mode: c.Chmod})
	case *instructions.AddCommand:
		return b.copyStep(ctx, s, copyInstruction{SourcesAndDest: c.SourcesAndDest, owner: c.Chown, mode: c.Chmod, unpacksArchives: true})
	case *instructions.CmdCommand, *instructions.EntrypointCommand:
		b.report(Event{Output: "This is not run. A template starts only its start command.\n"})
	}
	return nil
}

// expandCommand replaces the variables in the instructions for which Docker does so. A RUN leaves that to its shell.
func (b *builder) expandCommand(command instructions.Command, known variables) error {
	switch command.(type) {
	case *instructions.EnvCommand, *instructions.WorkdirCommand, *instructions.UserCommand, *instructions.CopyCommand, *instructions.AddCommand:
		expandable := command.(instructions.SupportsSingleWordExpansion)
		return expandable.Expand(func(word string) (string, error) { return b.expand(word, known) })
	}
	return nil
}

func (b *builder) expand(word string, with variables) (string, error) {
	return expand(b.lexer, word, with)
}

// declare carries out an ARG. It adds each argument that has a value to declared, and to known for the arguments after it.
func (b *builder) declare(command *instructions.ArgCommand, declared, known variables) error {
	for _, argument := range command.Args {
		value, hasValue, err := b.valueOf(argument, known)
		if err != nil {
			return err
		}
		if !hasValue {
			continue
		}
		declared[argument.Key] = value
		known[argument.Key] = value
		if err := sandbox.CheckDefaults(guest.Defaults{Env: declared}); err != nil {
			return err
		}
	}
	return nil
}

// valueOf prefers the request's value to the argument's default, and that default to a global argument of the same name.
func (b *builder) valueOf(argument instructions.KeyValuePairOptional, known variables) (value string, hasValue bool, err error) {
	if value, given := b.request.Arguments[argument.Key]; given {
		return value, true, nil
	}
	if argument.Value != nil {
		value, err := b.expand(*argument.Value, known)
		return value, true, err
	}
	value, hasValue = b.globals[argument.Key]
	return value, hasValue, nil
}

func (b *builder) networkOf(s *stage) sandbox.Network { return b.request.Network.Inheriting(s.egress) }

// addLayer adds the tar that write produces to a stage, unless an earlier build has made a layer under the same key.
func (b *builder) addLayer(ctx context.Context, s *stage, key string, write func(io.Writer) error) error {
	name, isCached := b.pins.CachedStep(key)
	if isCached && !b.ignoreCache {
		b.report(Event{Output: "cached\n"})
		s.layers = append(s.layers, name)
		return nil
	}
	name, err := b.unpackOutputOf(ctx, write)
	if err != nil {
		return err
	}
	b.pins.CacheStep(key, name)
	s.layers = append(s.layers, name)
	return nil
}

// unpackOutputOf returns only once write has returned.
func (b *builder) unpackOutputOf(ctx context.Context, write func(io.Writer) error) (layerName string, _ error) {
	reader, writer := io.Pipe()
	var writing sync.WaitGroup
	writing.Go(func() { writer.CloseWithError(write(writer)) })
	defer writing.Wait()
	defer reader.Close() //nolint:errcheck // Closing a pipe never fails.
	// A step may run for long before it writes, and must not hold an unpacker meanwhile.
	buffered := bufio.NewReader(reader)
	if _, err := buffered.Peek(1); err != nil {
		return "", err
	}
	return b.pins.Unpack(ctx, buffered, "")
}
