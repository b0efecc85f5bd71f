package imagecache

import (
	"context"
	"io"
	"time"

	"ramet/internal/image/builtin"
	"ramet/internal/image/contentstore"
	"ramet/internal/image/layer"
)

// shareCheckInterval is how often a project's room is checked while one of its layers is unpacked.
const shareCheckInterval = 25 * time.Millisecond

// DiskHeldBy is a fairshare.Measure of a project's images, layers and cached steps.
func (c *Cache) DiskHeldBy(project string) (int64, error) {
	return c.Bytes(builtin.Scope(project)), nil
}

// checkShare fails once the project has used up its share of the disk.
func (p *PinSet) checkShare() error {
	if p.cache.config.Disk.RoomToStore(p.project) < 0 {
		return p.errNoRoom()
	}
	return nil
}

func (p *PinSet) errNoRoom() error { return p.cache.config.Disk.Refusal(p.project, "the image") }

func (p *PinSet) unpackWithinShare(ctx context.Context, source io.Reader, writer *contentstore.Writer, index io.Writer) (layer.Unpacked, error) {
	config := p.cache.config
	room := config.Disk.RoomToStore(p.project)
	if room < 0 {
		return layer.Unpacked{}, p.errNoRoom()
	}
	ctx, stop := p.untilShareIsUsed(ctx)
	defer stop()
	contents := &boundedContents{Writer: writer, dir: config.Dir, room: room, errNoRoom: p.errNoRoom}
	return layer.Unpack(ctx, config.Unpackers, source, contents, index, int64(config.MaxImageMiB)<<20)
}

// untilShareIsUsed returns a context that ends once the project has no more room. Several unpackers may be
// using the same room, and a few compressed bytes can keep each of them writing for long, so the check goes by time.
func (p *PinSet) untilShareIsUsed(parent context.Context) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(parent)
	go func() {
		ticks := time.Tick(shareCheckInterval)
		for {
			select {
			case <-ticks:
			case <-ctx.Done():
				return
			}
			if err := p.checkShare(); err != nil {
				cancel(err)
				return
			}
		}
	}()
	return ctx, func() { cancel(nil) }
}
