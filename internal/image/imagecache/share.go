package imagecache

import (
	"context"
	"io"
	"io/fs"
	"os"
	"strings"

	"ramet/internal/image/builtin"
	"ramet/internal/image/layer"
	"ramet/internal/sys/errdefs"
)

// DiskHeldBy is a share.Measure of a project's images, layers and cached steps.
func (l *Library) DiskHeldBy(project string) (int64, error) {
	entries, err := os.ReadDir(l.config.Dir)
	scope := builtin.Scope(project)
	var files []fs.FileInfo
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), scope) {
			continue
		}
		if info, err := entry.Info(); err == nil { // It may have just been removed.
			files = append(files, info)
		}
	}
	return bytesOf(files), err
}

// unpackWithinShare also bounds the size, since a few compressed bytes can stand for very many.
func (d *Desk) unpackWithinShare(ctx context.Context, source io.Reader, data, index *os.File) (layer.Unpacked, error) {
	most := int64(d.config.MaxImageMiB) << 20
	room := max(0, d.config.Disk.RoomToStore(d.project))
	unpacked, err := layer.Unpack(ctx, d.config.Unpackers, withinShare{source, d}, data, index, min(most, room))
	if room < most && errdefs.Is(err, errdefs.TooLarge) {
		return unpacked, d.config.Disk.Refusal(d.project, "the image")
	}
	return unpacked, err
}

// withinShare is the source of a layer. It fails once the project has no room for more.
type withinShare struct {
	source io.Reader
	desk   *Desk
}

func (w withinShare) Read(p []byte) (int, error) {
	disk, project := w.desk.config.Disk, w.desk.project
	if disk.RoomToStore(project) < 0 {
		return 0, disk.Refusal(project, "the image")
	}
	return w.source.Read(p)
}
