package frontend

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/moby/buildkit/client/llb"
	"github.com/moby/buildkit/frontend/dockerfile/dockerfile2llb"
	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"github.com/moby/buildkit/frontend/dockerui"

	"ramet/internal/image/imageconfig"
	"ramet/internal/sys/errdefs"
)

const maxWarnings = 20

// conversion is one run of BuildKit's front end. It must happen only in a helper.
type conversion struct {
	attempt
	aliases aliases
	client  *client

	mu       sync.Mutex
	warnings []string
}

func convert(input attempt) outcome {
	c := &conversion{attempt: input, aliases: make(aliases)}
	c.client = newClient(c.imagesByReference())
	graph, err := c.run(context.Background())
	if missing := c.client.missing; len(missing) > 0 {
		names := slices.Sorted(maps.Keys(missing))
		for i, reference := range names {
			names[i] = c.aliases.undo(reference)
		}
		return outcome{Missing: names}
	}
	if err != nil {
		failure := errdefs.From(err)
		failure.Message = c.aliases.undo(failure.Message)
		return outcome{Error: failure}
	}
	return outcome{Graph: graph}
}

// imagesByReference returns the known images as BuildKit asks for them.
// Only a template's triggers may name other templates or the server's paths, since anyone may have made an image.
func (c *conversion) imagesByReference() map[string]imageconfig.Spec {
	images := make(map[string]imageconfig.Spec)
	for name, spec := range c.Images {
		if strings.HasPrefix(name, TemplatePrefix) {
			spec.OnBuild = mapped(spec.OnBuild, c.aliases.inTrigger)
		}
		images[c.aliases.of(name)] = spec
	}
	return images
}

func (c *conversion) run(ctx context.Context) (_ *Graph, err error) {
	defer refusePanic(&err)
	file, err := parse(c.Dockerfile)
	if err != nil {
		return nil, err
	}
	baseNames := baseNamesOf(file, c.Arguments)
	text := []byte(c.aliases.inDockerfile(file, baseNames))
	c.client.options, err = c.options()
	if err != nil {
		return nil, invalid(err)
	}
	ui, err := dockerui.NewClient(c.client)
	if err != nil {
		return nil, errdefs.Field("args", "%.500s", err)
	}
	result, err := dockerfile2llb.Dockerfile2LLB(ctx, text, dockerfile2llb.ConvertOpt{
		Config:       ui.Config,
		Client:       ui,
		SourceMap:    llb.NewSourceMap(nil, "Dockerfile", "Dockerfile", nil),
		MetaResolver: c.client,
		Warn:         c.warn,
	})
	if err != nil {
		return nil, invalid(err)
	}
	definition, err := result.State.Marshal(ctx)
	if err != nil {
		return nil, invalid(err)
	}

	graph := &Graph{Config: result.Image.Config, Warnings: c.warnings}
	graph.Config.OnBuild = mapped(graph.Config.OnBuild, c.aliases.undo)
	graph.addInstructions(file, baseNames, c.Request)
	if err := graph.addOps(definition, c.aliases); err != nil {
		return nil, err
	}
	return graph, nil
}

// options returns the request as BuildKit's clients pass it to a front end.
func (c *conversion) options() (map[string]string, error) {
	options := map[string]string{"target": c.Target}
	for name, value := range c.Arguments {
		options["build-arg:"+name] = value
	}
	if c.SkipsTriggers {
		options["build-arg:BUILDKIT_DISABLE_ONBUILD"] = "true"
	}
	for name, source := range c.Contexts {
		key, err := c.aliases.contextName(name)
		if err != nil {
			return nil, err
		}
		options["context:"+key] = c.aliases.contextSource(source)
	}
	return options, nil
}

// warn is called by BuildKit's checks, some of which run concurrently.
func (c *conversion) warn(rule, _, _, message string, location []parser.Range) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.warnings) < maxWarnings {
		c.warnings = append(c.warnings, fmt.Sprintf("line %d: %.300s (%s)", lineOf(location), c.aliases.undo(message), rule))
	}
}

func mapped(texts []string, change func(string) string) []string {
	var changed []string
	for _, text := range texts {
		changed = append(changed, change(text))
	}
	return changed
}
