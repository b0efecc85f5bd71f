package template

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"

	"ramet/internal/guest"
	"ramet/internal/image/imagecache"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// templatePrefix in FROM names a template, and not an image.
const templatePrefix = "template:"

// builder is one build in progress.
type builder struct {
	*Catalog
	ctx     context.Context
	project string
	request Request
	desk    *imagecache.Desk
	tell    func(Event)
	// context has the layer of the files that were sent along, if there are any.
	context []string
	// unpacked are the layers that ADD has made of archives, only to copy from.
	unpacked []string

	*recipe
	// global are the arguments before the first FROM.
	global variables
	built  map[int]*stage
}

// stage is an image in the making.
type stage struct {
	layers    []string
	defaults  guest.Defaults
	arguments variables
	shell     []string
	// egress is that of the template which it starts from.
	egress sandbox.Egress
}

type variables map[string]string

func (s *stage) variables() variables {
	all := variables{"PATH": guest.DefaultPath}
	maps.Copy(all, s.arguments)
	maps.Copy(all, s.defaults.Env)
	return all
}

func (b *builder) expand(word string, with variables) (string, error) {
	return expand(b.lexer, word, with)
}

func (b *builder) build() (_ Record, err error) {
	if b.recipe, err = parseDockerfile(b.request.Dockerfile); err != nil {
		return Record{}, err
	}
	b.built, b.global = make(map[int]*stage), make(variables)
	for _, prefix := range []string{"TARGET", "BUILD"} {
		b.global[prefix+"OS"], b.global[prefix+"ARCH"], b.global[prefix+"PLATFORM"] = "linux", runtime.GOARCH, "linux/"+runtime.GOARCH
	}
	for _, command := range b.arguments {
		if err := b.declare(&command, b.global, b.global); err != nil {
			return Record{}, err
		}
	}
	last := len(b.stages) - 1
	if b.request.Target != "" {
		if last = b.stageNamed(b.request.Target, len(b.stages)); last < 0 {
			return Record{}, errdefs.Field("target", "the Dockerfile has no stage %.100q", b.request.Target)
		}
	}
	s, err := b.buildStage(last)
	if err != nil {
		return Record{}, err
	}
	record := Record{Project: b.project, Defaults: s.defaults, Settings: b.request.Settings, Bytes: b.desk.BytesOf(s.layers), BuiltAt: time.Now().UTC()}
	record.Egress = b.networkOf(s).Egress()
	record.Image, err = b.desk.Assemble(b.ctx, s.layers)
	return record, err
}

func (b *builder) networkOf(s *stage) sandbox.Network { return b.request.Network.Inheriting(s.egress) }

func (b *builder) declare(command *instructions.ArgCommand, into, known variables) (err error) {
	for _, argument := range command.Args {
		value, given := b.request.Arguments[argument.Key]
		if !given && argument.Value != nil {
			if value, err = b.expand(*argument.Value, known); err != nil {
				return err
			}
		} else if !given {
			if value, given = b.global[argument.Key]; !given {
				continue
			}
		}
		into[argument.Key], known[argument.Key] = value, value
		if err := sandbox.CheckDefaults(guest.Defaults{Env: into}); err != nil {
			return err
		}
	}
	return nil
}

// stageNamed returns the index of an earlier stage, or -1.
func (b *builder) stageNamed(name string, before int) int {
	return slices.IndexFunc(b.stages[:before], func(s instructions.Stage) bool { return s.Name != "" && strings.EqualFold(s.Name, name) })
}

// buildStage builds only the earlier ones that it needs.
func (b *builder) buildStage(index int) (*stage, error) {
	if b.built[index] != nil {
		return b.built[index], nil
	}
	described := b.stages[index]
	base, baseErr := b.expand(described.BaseName, b.global)
	platform, err := b.expand(described.Platform, b.global)
	if own := "linux/" + runtime.GOARCH; err == nil && platform != "" && !strings.HasPrefix(platform, own) {
		err = errdefs.Field("dockerfile", "FROM is for %.50s, and this host is %s", platform, own)
	}
	if err := cmp.Or(baseErr, err); err != nil {
		return nil, err
	}
	from, err := b.resolve(base, index)
	if err != nil {
		return nil, err
	}
	s := &stage{layers: slices.Clone(from.layers), defaults: from.defaults, arguments: make(variables), shell: from.shell, egress: from.egress}
	if b.request.AtHome {
		s.defaults.Dir = ""
	}
	s.defaults.Env = make(map[string]string)
	maps.Copy(s.defaults.Env, from.defaults.Env)
	maps.Copy(s.arguments, from.arguments)
	for i, command := range described.Commands {
		line := fmt.Sprintf("%.200s", command)
		b.tell(Event{Step: line, Number: i + 1})
		b.request.NoCache = b.request.NoCache || i+1 == b.request.FreshFrom
		if err := cmp.Or(context.Cause(b.ctx), b.apply(s, index, command)); err != nil {
			return nil, fmt.Errorf("%s: %w", line, err)
		}
	}
	b.built[index] = s
	return s, nil
}

// resolve returns what a FROM or a --from names: an earlier stage, a template or an image.
func (b *builder) resolve(name string, before int) (*stage, error) {
	if index := b.stageNamed(name, before); index >= 0 {
		return b.buildStage(index)
	} else if index, err := strconv.Atoi(name); err == nil && index >= 0 && index < before {
		return b.buildStage(index)
	}
	b.tell(Event{Step: fmt.Sprintf("FROM %.200s", name)})
	found, err := Record{Defaults: guest.Defaults{User: "root", Dir: "/"}}, error(nil)
	switch template, isTemplate := strings.CutPrefix(name, templatePrefix); {
	case name == "scratch":
	case isTemplate && b.sandboxes.IsBuiltIn(template):
		var blueprint sandbox.TemplateSpec
		blueprint, err = b.sandboxes.BuiltIn(b.ctx, template)
		found = Record{Image: filepath.Base(blueprint.Image), Defaults: guest.Defaults{User: sandbox.DefaultUser, Dir: "/home/" + sandbox.DefaultUser}}
		if blueprint.Defaults.User == "root" {
			found.Defaults = guest.Defaults{User: "root", Dir: "/root"}
		}
		found.Defaults.Env = maps.Clone(blueprint.Defaults.Env)
	case isTemplate:
		found, err = b.use(b.ctx, b.desk, b.project, template)
	default:
		var pulled imagecache.Record
		pulled, err = b.desk.Get(b.ctx, name, b.request.Access, b.request.Pull, func(p imagecache.Progress) { b.tell(Event{Pull: &p}) })
		found = Record{Image: pulled.Image, Defaults: pulled.Defaults}
	}
	s := &stage{defaults: found.Defaults, shell: []string{"/bin/sh", "-c"}, egress: found.Egress}
	if err == nil && found.Image != "" {
		s.layers, err = b.desk.LayersOf(found.Image)
	}
	return s, err
}

func (b *builder) apply(s *stage, index int, command instructions.Command) error {
	known := s.variables()
	expand := func(word string) (string, error) { return b.expand(word, known) }
	switch command.(type) {
	case *instructions.EnvCommand, *instructions.WorkdirCommand, *instructions.UserCommand, *instructions.CopyCommand, *instructions.AddCommand:
		if err := command.(instructions.SupportsSingleWordExpansion).Expand(expand); err != nil {
			return err
		}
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
		return b.makeWorkDir(s)
	case *instructions.RunCommand:
		return b.runStep(s, c)
	case *instructions.CopyCommand:
		return b.copyStep(s, index, copying{SourcesAndDest: c.SourcesAndDest, from: c.From, owner: c.Chown, mode: c.Chmod})
	case *instructions.AddCommand:
		return b.copyStep(s, index, copying{SourcesAndDest: c.SourcesAndDest, owner: c.Chown, mode: c.Chmod, unpack: true})
	case *instructions.CmdCommand, *instructions.EntrypointCommand:
		b.tell(Event{Output: "This is not run. A template starts only its start command.\n"})
	}
	return nil
}

func (s *stage) absolute(name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join("/", s.defaults.Dir, name)
}

// addLayer has write make a layer, unless an earlier build has under the same key.
func (b *builder) addLayer(s *stage, key string, write func(io.Writer) error) error {
	name, cached := b.desk.CachedStep(key)
	if cached && !b.request.NoCache {
		b.tell(Event{Output: "cached\n"})
	} else {
		reader, writer := io.Pipe()
		written := make(chan struct{})
		go func() {
			defer close(written)
			writer.CloseWithError(write(writer))
		}()
		var err error
		// A step may run for long before it writes, and must not hold an unpacker meanwhile.
		buffered := bufio.NewReader(reader)
		if _, err = buffered.Peek(1); err == nil {
			name, err = b.desk.Unpack(b.ctx, buffered, "")
		}
		_ = reader.Close()
		if <-written; err != nil {
			return err
		}
		b.desk.CacheStep(key, name)
	}
	s.layers = append(s.layers, name)
	return nil
}
