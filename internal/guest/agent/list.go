package agent

import (
	"io/fs"
	"path/filepath"
	"strings"

	"ramet/internal/guest"
	"ramet/internal/guest/wire"
)

func (c *fileCall) list() error {
	if err := c.requireDirectory(); err != nil {
		return err
	}
	batch := listBatch{stream: c.stream}
	// The slash makes the walk follow c.Path, should that be a link.
	root := c.Path + "/"
	err := filepath.WalkDir(root, func(name string, entry fs.DirEntry, err error) error {
		if name == root {
			return err
		}
		if err != nil {
			return nil // A directory that cannot be read is listed without its content.
		}
		if info, err := entry.Info(); err == nil {
			if err := batch.add(c.describe(name, info)); err != nil {
				return err
			}
		}
		if entry.IsDir() && !c.Recursive && c.depthOf(name) >= c.Depth {
			return fs.SkipDir
		}
		return nil
	})
	if err != nil {
		return err
	}
	return batch.flush()
}

// depthOf is 1 for a name in the listed directory itself.
func (c *fileCall) depthOf(name string) int {
	relative := strings.TrimPrefix(name, strings.TrimSuffix(c.Path, "/"))
	return strings.Count(relative, "/")
}

// listBatch puts as many files in each message as surely fit.
type listBatch struct {
	stream *wire.Stream
	files  []guest.FileInfo
	size   int
}

func (b *listBatch) add(file guest.FileInfo) error {
	b.files = append(b.files, file)
	b.size += len(file.Path) + len(file.Target) + len(file.Resolved) + 100
	if file.Metadata != nil {
		b.size += guest.MaxMetadataBytes
	}
	// Escaping can make the text six times as long.
	if b.size > wire.MaxMessage/10 {
		return b.flush()
	}
	return nil
}

func (b *listBatch) flush() error {
	files := b.files
	b.files = nil
	b.size = 0
	return b.stream.SendJSON(guest.TagValue, files)
}
