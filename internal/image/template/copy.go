package template

import (
	"bufio"
	"cmp"
	"io"
	"path"
	"regexp"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/shell"

	"ramet/internal/image/layer"
	"ramet/internal/sys/errdefs"
)

// copying is a COPY or an ADD. Neither needs a sandbox.
type copying struct {
	instructions.SourcesAndDest
	from, owner, mode string
	unpack            bool
}

var archiveName = regexp.MustCompile(`\.(tar|tgz|tbz2?|txz|tar\.(gz|bz2|zst|xz))$`)

func (b *builder) copyStep(s *stage, index int, c copying) error {
	sourceLayers, where := b.context, "the build's context"
	if c.from != "" {
		name, err := b.expand(c.from, b.global)
		if err != nil {
			return err
		}
		var from *stage
		if strings.HasPrefix(name, uploadPrefix) {
			from, err = b.uploaded(name)
		} else {
			from, err = b.resolve(name, index)
		}
		if err != nil {
			return err
		}
		sourceLayers, where = from.layers, name
	}
	var trees openTrees
	defer trees.close()
	source, into := trees.merge(b, sourceLayers), trees.merge(b, s.layers)
	if trees.err != nil {
		return trees.err
	}
	plan := &layer.Copy{Into: into}
	if err := c.setOwnerAndMode(plan); err != nil {
		return err
	}
	var sources []string
	for _, pattern := range c.SourcePaths {
		matches, err := source.Glob(pattern)
		if err != nil {
			return err
		} else if len(sources) > layer.MaxEntries {
			return errdefs.New(errdefs.TooLarge, "it names more than %d files", layer.MaxEntries)
		} else if matches == nil && !strings.ContainsAny(pattern, "*?[") {
			return errdefs.New(errdefs.Invalid, "%.200q is not in %s", pattern, where)
		}
		sources = append(sources, matches...)
	}
	destination := s.absolute(c.DestPath)
	intoDir := strings.HasSuffix(c.DestPath, "/") || path.Base(c.DestPath) == "." || into.IsDir(destination) || len(sources)+len(c.SourceContents) > 1
	placeOf := func(name string) string {
		if intoDir {
			return path.Join(destination, path.Base(name))
		}
		return destination
	}
	for _, name := range sources {
		var err error
		if archive := source.Open(name); c.unpack && archive != nil && archiveName.MatchString(name) {
			err = b.planArchive(plan, &trees, archive, destination, c.owner == "")
		} else if source.IsDir(name) {
			err = plan.Add(source, name, destination)
		} else {
			err = plan.Add(source, name, placeOf(name))
		}
		if err != nil {
			return err
		}
	}
	for _, inline := range c.SourceContents {
		text, err := inline.Data, error(nil)
		if lexer := shell.NewLex('\\'); inline.Expand {
			lexer.SkipProcessQuotes = true
			text, err = expand(lexer, text, s.variables())
		}
		if err != nil {
			return err
		} else if err := plan.AddText(text, placeOf(inline.Path)); err != nil {
			return err
		}
	}
	return b.addPlanned(s, plan)
}

func (b *builder) planArchive(plan *layer.Copy, trees *openTrees, archive io.Reader, destination string, ownOwners bool) error {
	name, err := b.desk.Unpack(b.ctx, archive, "")
	if err != nil {
		return err
	}
	if b.unpacked = append(b.unpacked, name); ownOwners {
		defer func(owner *[2]uint32) { plan.Owner = owner }(plan.Owner)
		plan.Owner = nil
	}
	unpacked := trees.merge(b, []string{name})
	if trees.err != nil {
		return trees.err
	}
	return plan.Add(unpacked, "/", destination)
}

func (b *builder) addPlanned(s *stage, plan *layer.Copy) error {
	key, err := plan.Key()
	if err != nil || plan.IsEmpty() {
		return err
	}
	return b.addLayer(s, keyOf("copy", key), plan.WriteTar)
}

func (b *builder) makeWorkDir(s *stage) error {
	into, err := b.desk.Merge(s.layers)
	if err != nil {
		return err
	}
	defer into.Close()
	plan := &layer.Copy{Into: into}
	plan.Owner, _ = ownerIn(into, s.defaults.User, true) // One that a later step makes gets root's.
	if _, err := plan.MakeDir(s.defaults.Dir); err != nil {
		return err
	}
	return b.addPlanned(s, plan)
}

func (c copying) setOwnerAndMode(plan *layer.Copy) (err error) {
	if c.mode != "" {
		mode, err := strconv.ParseUint(c.mode, 8, 12)
		if err != nil {
			return errdefs.New(errdefs.Invalid, "--chmod=%.50s is not an octal mode", c.mode)
		}
		plan.Permissions = new(uint32(mode))
	}
	if c.owner != "" || c.from == "" {
		plan.Owner, err = ownerIn(plan.Into, cmp.Or(c.owner, "0"), false)
	}
	return err
}

// ownerIn takes USER or USER:GROUP. Without a group, ownGroup chooses the user's own over the one of the same number.
func ownerIn(tree *layer.Tree, spec string, ownGroup bool) (*[2]uint32, error) {
	user, group, hasGroup := strings.Cut(spec, ":")
	uid, gid, found := lookUp(tree, "/etc/passwd", user)
	if hasGroup && found {
		gid, _, found = lookUp(tree, "/etc/group", group)
	} else if _, err := strconv.Atoi(user); err == nil && !ownGroup {
		gid = uid
	}
	if !found {
		return nil, errdefs.New(errdefs.Invalid, "the image has no user or group %.100q", spec)
	}
	return &[2]uint32{uid, gid}, nil
}

// lookUp returns the two numbers in a name's line. A number needs none.
func lookUp(tree *layer.Tree, table, name string) (first, second uint32, found bool) {
	number := func(text string) (uint32, bool) {
		n, err := strconv.ParseUint(text, 10, 32)
		return uint32(n), err == nil
	}
	if file := tree.Open(table); file != nil {
		for lines := bufio.NewScanner(file); lines.Scan(); {
			if row := strings.Split(lines.Text(), ":"); len(row) >= 4 && (row[0] == name || row[2] == name) {
				first, found = number(row[2])
				second, _ = number(row[3])
				return first, second, found
			}
		}
	}
	first, found = number(name)
	return first, first, found || name == "root"
}

// openTrees are closed together. After an error it opens no more.
type openTrees struct {
	all []*layer.Tree
	err error
}

func (t *openTrees) merge(b *builder, layers []string) (tree *layer.Tree) {
	if t.err == nil {
		if tree, t.err = b.desk.Merge(layers); t.err == nil {
			t.all = append(t.all, tree)
		}
	}
	return tree
}

func (t *openTrees) close() {
	for _, tree := range t.all {
		tree.Close()
	}
}
