package fsdiff

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/aymanbagabas/go-udiff"
	"golang.org/x/sys/unix"

	"ramet/internal/sys/errdefs"
)

// Change is one name that differs. Times are no change.
type Change struct {
	Path     string
	Old, New *Node
}

var errUnrelated = errdefs.New(errdefs.Conflict, "the two are unrelated: they were not made from one template's image")

// Diff returns the changes from a to b, each directory before what is in it. It looks
// at the image only below a directory that one of them has removed or replaced.
// Of two disks, it reads only what they do not share.
func Diff(ctx context.Context, a, b *Tree, filter Filter) ([]Change, error) {
	if !Related(a, b) {
		return nil, errUnrelated
	}
	onDisk, err := compareDisks(a, b)
	if err != nil {
		return nil, err
	}
	d := differ{ctx: ctx, a: a, b: b, filter: filter, onDisk: onDisk}
	root := Change{"/", a.root, b.root}
	if a.root.attributes() != b.root.attributes() && filter.Has("/") {
		d.changes = append(d.changes, root)
	}
	err = d.walk(root)
	return d.changes, err
}

type differ struct {
	ctx     context.Context
	a, b    *Tree
	filter  Filter
	onDisk  diskChanges
	changes []Change
}

// names returns those that may differ, in any order and perhaps twice.
func (d *differ) names(dir Change) ([]string, error) {
	if names, known := d.onDisk.namesIn(dir.Old, dir.New); known {
		return names, nil
	}
	bothSeeImage := dir.Old.IsDir() && dir.New.IsDir() && dir.Old.seesImage && dir.New.seesImage
	oldNames, err := d.a.names(dir.Old, dir.Path, !bothSeeImage)
	if err != nil {
		return nil, err
	}
	newNames, err := d.b.names(dir.New, dir.Path, !bothSeeImage)
	return append(oldNames, newNames...), err
}

func (d *differ) walk(dir Change) error {
	names, err := d.names(dir)
	if err != nil {
		return err
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if err := d.compare(dir, path.Join(dir.Path, name)); err != nil {
			return err
		}
	}
	return d.ctx.Err()
}

func (d *differ) compare(dir Change, name string) error {
	before, oldErr := d.a.child(dir.Old, name)
	after, newErr := d.b.child(dir.New, name)
	if err := cmp.Or(d.ctx.Err(), oldErr, newErr); err != nil {
		return err
	}
	c := Change{name, before, after}
	if d.filter.Has(name) {
		equal, err := same(d.ctx, before, after)
		if err != nil {
			return err
		}
		if !equal {
			d.changes = append(d.changes, c)
		}
	}
	if before.IsDir() || after.IsDir() {
		return d.walk(c)
	}
	return nil
}

type attributes struct {
	mode, uid, gid uint32
	xattrs         string
}

func (n *Node) attributes() attributes { return attributes{n.Mode, n.UID, n.GID, n.Xattrs} }

func same(ctx context.Context, a, b *Node) (bool, error) {
	if a == nil || b == nil {
		return a == b, nil
	}
	if a.attributes() != b.attributes() || a.Target != b.Target {
		return false, nil
	}
	return sameData(ctx, a, b)
}

// Omission is why a file's data has no patch.
type Omission string

// The reasons.
const (
	Binary   Omission = "binary"
	TooLarge Omission = "too_large"
)

// Patch returns a unified diff of up to room bytes. What is no regular file counts as missing.
func (c Change) Patch(room int) (string, Omission, error) {
	for _, node := range []**Node{&c.Old, &c.New} {
		if (*node).Type() != unix.S_IFREG {
			*node = nil
		} else if (*node).Size > int64(min(MaxText, room)) {
			return "", TooLarge, nil
		}
	}
	before, oldIsText, oldErr := c.Old.text()
	after, newIsText, newErr := c.New.text()
	if err := cmp.Or(oldErr, newErr); err != nil || !oldIsText || !newIsText {
		return "", Binary, err
	}
	label := func(node *Node, prefix string) string {
		if node == nil {
			return "/dev/null"
		} else if strings.ContainsFunc(c.Path, func(r rune) bool { return !unicode.IsPrint(r) || r == '"' || r == utf8.RuneError }) {
			return strconv.Quote(prefix + c.Path) // A line break would forge a line of the patch.
		}
		return prefix + c.Path
	}
	patch, err := udiff.ToUnified(label(c.Old, "a"), label(c.New, "b"), before, lineEdits(before, after), udiff.DefaultContextLines)
	if len(patch) > room {
		return "", TooLarge, err
	}
	return patch, "", err
}
