package layerdata

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
)

// Data is a layer's data in either form.
type Data interface {
	io.ReaderAt
	io.Closer
	Size() int64
	// IsWhole is false for a lazy layer, even if all its data has come by now.
	IsWhole() bool
	// Fetch returns once all of the data is on the disk.
	Fetch(ctx context.Context) error
}

// StoredPath takes the path that a layer's data has as a plain file. It returns that of the layer's map, if there is one.
func StoredPath(plainPath string) string {
	mapPath := strings.TrimSuffix(plainPath, filepath.Ext(plainPath)) + MapExtension
	if _, err := os.Lstat(mapPath); err != nil {
		return plainPath
	}
	return mapPath
}

// Open opens a layer's map, or a plain file of data. The caller keeps the layer from being removed meanwhile.
func Open(path string) (Data, error) {
	if filepath.Ext(path) != MapExtension {
		return openPlain(path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	layerMap, err := ReadMap(file)
	if err != nil {
		return nil, err
	}
	content, err := OpenContent(ContentDir(filepath.Split(path)))
	if err != nil {
		return nil, err
	}
	return mappedData{&Layer{Map: layerMap, Content: content}}, nil
}

type plainData struct {
	*os.File
	size int64
}

func openPlain(path string) (Data, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return plainData{File: file, size: info.Size()}, nil
}

func (d plainData) Size() int64 { return d.size }

func (plainData) IsWhole() bool { return true }

func (plainData) Fetch(context.Context) error { return nil }

// mappedData owns its content's files.
type mappedData struct{ *Layer }

func (d mappedData) Fetch(ctx context.Context) error {
	err := d.Await(0, d.Size(), func() bool { return ctx.Err() != nil })
	if errors.Is(err, ErrCancelled) {
		return context.Cause(ctx)
	}
	return err
}

func (d mappedData) Close() error {
	d.Content.Close()
	return nil
}
