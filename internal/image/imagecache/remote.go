package imagecache

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"

	"ramet/internal/image/builtin"
	"ramet/internal/sys/errdefs"
)

// Remote has the files of a fleet's images.
type Remote interface {
	Has(ctx context.Context, name string) (bool, error)
	// Put leaves a file of the same name as it is.
	Put(ctx context.Context, project, name string, file *os.File, needs ...string) error
	// These two return fs.ErrNotExist for a file that it lacks.
	Needs(ctx context.Context, name string) ([]string, error)
	Get(ctx context.Context, name string, into *os.File) error
}

// Share returns once every node can have an image. On one machine it does nothing.
func (l *Library) Share(ctx context.Context, project, name string) error {
	if l.config.Remote == nil {
		return nil
	} else if has, err := l.config.Remote.Has(ctx, name); has || err != nil {
		return err
	}
	d := l.Desk(project)
	defer d.Close()
	d.pin(name)
	parts, err := builtin.PartsOf(l.Path(name))
	needs := parts.Files(name)
	for _, layer := range parts.Layers {
		needs = append(needs, layer+builtin.IndexExtension)
	}
	if !builtin.IsBuiltIn(name) {
		needs = append(needs, strings.TrimSuffix(name, builtin.Extension)+builtin.PartsExtension)
	}
	for i := 0; err == nil && i < len(needs); i++ {
		err = d.shareFile(ctx, needs[i])
	}
	if err != nil {
		return err
	}
	return d.shareFile(ctx, name, needs...)
}

func (d *Desk) shareFile(ctx context.Context, name string, needs ...string) error {
	file, err := os.Open(d.Path(name))
	if err != nil {
		return err
	}
	defer file.Close()
	if builtin.IsBuiltIn(name) { // It is the operator's, and all projects have it.
		return d.config.Remote.Put(ctx, "", name, file, needs...)
	}
	return d.config.Remote.Put(ctx, d.project, name, file, needs...)
}

// Bring fetches an image that another node has shared, unless it is here.
func (l *Library) Bring(ctx context.Context, name string) error {
	d := l.Desk("")
	defer d.Close()
	_, err := d.Bring(ctx, name)
	return err
}

// Bring is Use, and first fetches the image if it can.
func (d *Desk) Bring(ctx context.Context, name string) (isHere bool, err error) {
	if isHere = d.Use(name); isHere || d.config.Remote == nil {
		return isHere, nil
	}
	needs, err := d.config.Remote.Needs(ctx, name)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	// By name, a layer's data comes before its index. The image's own file is last, since it makes that whole.
	for _, file := range append(needs, name) {
		if d.pin(file); err == nil {
			_, err = d.fetches.Do(ctx, "shared "+file, nil, func(ctx context.Context, _ func(int64)) (struct{}, error) { return struct{}{}, d.bringFile(ctx, file) })
		}
	}
	if errors.Is(err, syscall.ENOSPC) {
		err = errdefs.New(errdefs.NoSpace, "the node's disk has no room for the image")
	}
	return err == nil && d.Use(name), err
}

func (d *Desk) bringFile(ctx context.Context, name string) error {
	if d.has(name) {
		return nil
	}
	file, err := d.newDraft()
	if err != nil {
		return err
	}
	defer file.discard()
	if err := d.config.Remote.Get(ctx, name, file.File); err != nil {
		return err
	}
	return d.publish(file, name)
}

// Recent returns the images that were used last.
func (l *Library) Recent(most int) (names []string) {
	all := l.scan()
	for _, name := range slices.SortedFunc(maps.Keys(all), func(a, b string) int { return cmp.Compare(lastUse(all[b]), lastUse(all[a])) }) {
		if len(names) < most && l.has(name+builtin.Extension) {
			names = append(names, name+builtin.Extension)
		}
	}
	return names
}

// Peek returns the name of the image that a reference has last stood for, if any.
func (l *Library) Peek(ctx context.Context, project, reference string) string {
	reference, _ = canonical(reference) // A bad one is not found.
	record, _, _ := l.record(ctx, project, reference)
	return record.Image
}
