package fsdiff

import (
	"context"
	"path"
	"slices"

	"ramet/internal/sys/errdefs"
)

// Change is one name that differs in more than its times. Old or New is nil if the name does not exist on that side.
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
	root := Change{Path: "/", Old: a.root, New: b.root}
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

// names returns the names in a directory that may differ, in any order and perhaps twice.
func (d *differ) names(dir Change) ([]string, error) {
	if names, known := d.onDisk.namesIn(dir.Old, dir.New); known {
		return names, nil
	}
	list := (*Tree).namesInDir
	if dir.Old.IsDir() && dir.New.IsDir() && dir.Old.seesImage && dir.New.seesImage {
		list = (*Tree).changedNames // What neither has changed is the image's in both.
	}
	oldNames, err := list(d.a, dir.Old, dir.Path)
	if err != nil {
		return nil, err
	}
	newNames, err := list(d.b, dir.New, dir.Path)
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
	if err := d.ctx.Err(); err != nil {
		return err
	}
	before, err := d.a.child(dir.Old, name)
	if err != nil {
		return err
	}
	after, err := d.b.child(dir.New, name)
	if err != nil {
		return err
	}
	c := Change{Path: name, Old: before, New: after}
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
