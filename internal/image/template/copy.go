package template

import (
	"cmp"
	"context"
	"io"
	"path"
	"regexp"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/shell"

	"ramet/internal/image/imagecache"
	"ramet/internal/image/layer"
	"ramet/internal/sys/dockerignore"
	"ramet/internal/sys/errdefs"
)

// copyInstruction is a COPY or an ADD. Neither needs a sandbox.
type copyInstruction struct {
	instructions.SourcesAndDest
	// These are the flags --from, --chown and --chmod.
	from, owner, mode string
	unpacksArchives   bool
	// keepsIgnored also copies the files that the context's .dockerignore names.
	keepsIgnored bool
}

var archiveName = regexp.MustCompile(`\.(tar|tgz|tbz2?|txz|tar\.(gz|bz2|zst|xz))$`)

// copySource is where an instruction's files come from.
type copySource struct {
	layers []string
	// description names it in an error.
	description string
	isContext   bool
}

func (b *builder) copyStep(ctx context.Context, s *stage, c copyInstruction) error {
	// The source comes first, since it may be a stage whose own steps need a merger.
	source, err := b.resolveCopySource(ctx, s, c.from)
	if err != nil {
		return err
	}
	merger, err := b.pins.NewMerger(ctx)
	if err != nil {
		return err
	}
	defer merger.Close()
	planner := &copyPlanner{builder: b, instruction: c, stage: s, merger: merger}
	if err := planner.planAll(ctx, source); err != nil {
		return err
	}
	return b.addPlannedLayer(ctx, s, planner.plan)
}

func (b *builder) resolveCopySource(ctx context.Context, s *stage, from string) (copySource, error) {
	if from == "" {
		return copySource{layers: b.context, description: "the build's context", isContext: true}, nil
	}
	name, err := b.expand(from, b.globals)
	if err != nil {
		return copySource{}, err
	}
	if upload, isUpload := strings.CutPrefix(name, uploadPrefix); isUpload {
		layerName, found := b.pins.CachedStep(uploadKey(upload))
		if !found {
			return copySource{}, errdefs.New(errdefs.Invalid, "its files have not been uploaded, or have been evicted since")
		}
		return copySource{layers: []string{layerName}, description: name}, nil
	}
	resolved, err := b.resolve(ctx, name, s.index)
	if err != nil {
		return copySource{}, err
	}
	return copySource{layers: resolved.layers, description: name}, nil
}

// copyPlanner works out the layer of one COPY or ADD.
type copyPlanner struct {
	builder     *builder
	instruction copyInstruction
	stage       *stage
	merger      *imagecache.Merger

	plan        *layer.Copy
	destination string
	// intoDirectory says that the destination is a directory for the files, and not the new name of a single file.
	intoDirectory bool
}

func (p *copyPlanner) planAll(ctx context.Context, source copySource) error {
	from, err := p.merger.Merge(source.layers)
	if err != nil {
		return err
	}
	if source.isContext && !p.instruction.keepsIgnored {
		if err := dropIgnored(ctx, from); err != nil {
			return err
		}
	}
	into, err := p.merger.Merge(p.stage.layers)
	if err != nil {
		return err
	}
	p.plan, err = p.instruction.newPlan(into)
	if err != nil {
		return err
	}
	files, err := matchAll(from, p.instruction.SourcePaths, source.description)
	if err != nil {
		return err
	}
	p.setDestination(len(files) + len(p.instruction.SourceContents))
	for _, name := range files {
		if err := p.planFile(ctx, from, name); err != nil {
			return err
		}
	}
	for _, document := range p.instruction.SourceContents {
		if err := p.planHereDocument(document); err != nil {
			return err
		}
	}
	return nil
}

// dropIgnored removes from a build's context the files that its .dockerignore names.
func dropIgnored(ctx context.Context, files *layer.Tree) error {
	text := files.Open(dockerignore.Name)
	if text == nil {
		return nil
	}
	patterns, err := dockerignore.Read(text)
	if err != nil {
		return errdefs.New(errdefs.Invalid, "%s: %v", dockerignore.Name, err)
	}
	return files.Prune(ctx, patterns.Wanted)
}

// newPlan returns an empty plan with the instruction's owner and mode.
func (c copyInstruction) newPlan(into *layer.Tree) (*layer.Copy, error) {
	plan := &layer.Copy{Into: into}
	if c.mode != "" {
		mode, err := strconv.ParseUint(c.mode, 8, 12)
		if err != nil {
			return nil, errdefs.New(errdefs.Invalid, "--chmod=%.50s is not an octal mode", c.mode)
		}
		plan.Permissions = new(uint32(mode))
	}
	if c.owner == "" && c.from != "" {
		return plan, nil // Files from another image keep their owners.
	}
	owner, err := ownerOfCopies(into, cmp.Or(c.owner, "0"))
	if err != nil {
		return nil, err
	}
	plan.Owner = &owner
	return plan, nil
}

// matchAll returns the paths that the patterns match. Only a pattern with a wildcard may match nothing.
func matchAll(tree *layer.Tree, patterns []string, description string) ([]string, error) {
	var all []string
	for _, pattern := range patterns {
		matches, err := tree.Glob(pattern)
		if err != nil {
			return nil, err
		}
		if len(all) > layer.MaxEntries {
			return nil, errdefs.New(errdefs.TooLarge, "it names more than %d files", layer.MaxEntries)
		}
		if matches == nil && !strings.ContainsAny(pattern, "*?[") {
			return nil, errdefs.New(errdefs.Invalid, "%.200q is not in %s", pattern, description)
		}
		all = append(all, matches...)
	}
	return all, nil
}

func (p *copyPlanner) setDestination(sources int) {
	written := p.instruction.DestPath
	p.destination = p.stage.absolute(written)
	looksLikeDirectory := strings.HasSuffix(written, "/") || path.Base(written) == "."
	p.intoDirectory = looksLikeDirectory || sources > 1 || p.plan.Into.IsDir(p.destination)
}

func (p *copyPlanner) destinationOf(file string) string {
	if p.intoDirectory {
		return path.Join(p.destination, path.Base(file))
	}
	return p.destination
}

func (p *copyPlanner) planFile(ctx context.Context, from *layer.Tree, name string) error {
	if p.instruction.unpacksArchives && archiveName.MatchString(name) {
		if archive := from.Open(name); archive != nil {
			return p.planArchive(ctx, archive)
		}
	}
	if from.IsDir(name) {
		return p.plan.Add(from, name, p.destination)
	}
	return p.plan.Add(from, name, p.destinationOf(name))
}

func (p *copyPlanner) planArchive(ctx context.Context, archive io.Reader) error {
	name, err := p.builder.pins.Unpack(ctx, archive, "")
	if err != nil {
		return err
	}
	p.builder.archives = append(p.builder.archives, name)
	content, err := p.merger.Merge([]string{name})
	if err != nil {
		return err
	}
	if p.instruction.owner == "" {
		// Without --chown, an archive's files keep their owners.
		owner := p.plan.Owner
		p.plan.Owner = nil
		defer func() { p.plan.Owner = owner }()
	}
	return p.plan.Add(content, "/", p.destination)
}

func (p *copyPlanner) planHereDocument(document instructions.SourceContent) error {
	destination := p.destinationOf(document.Path)
	if !document.Expand {
		return p.plan.AddText(document.Data, destination)
	}
	lexer := shell.NewLex('\\')
	lexer.SkipProcessQuotes = true
	text, err := expand(lexer, document.Data, p.stage.variables())
	if err != nil {
		return err
	}
	return p.plan.AddText(text, destination)
}

func (b *builder) addPlannedLayer(ctx context.Context, s *stage, plan *layer.Copy) error {
	if plan.IsEmpty() {
		return nil
	}
	key, err := plan.Key()
	if err != nil {
		return err
	}
	return b.addLayer(ctx, s, keyOf("copy", key), plan.WriteTar)
}

// makeWorkDir adds a layer with the stage's working directory, if the stage lacks that directory.
func (b *builder) makeWorkDir(ctx context.Context, s *stage) error {
	merger, err := b.pins.NewMerger(ctx)
	if err != nil {
		return err
	}
	defer merger.Close()
	into, err := merger.Merge(s.layers)
	if err != nil {
		return err
	}
	plan := &layer.Copy{Into: into}
	// If only a later step makes the user, the directory is root's.
	if owner, err := ownerOf(into, s.defaults.User); err == nil {
		plan.Owner = &owner
	}
	if _, err := plan.MakeDir(s.defaults.Dir); err != nil {
		return err
	}
	return b.addPlannedLayer(ctx, s, plan)
}
