package contentstore

import (
	"bytes"
	"io"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"ramet/internal/image/layerdata"
)

const (
	// bufferBytes is the size up to which a content is hashed before any of it is written.
	bufferBytes = 4 << 20
	// holeBytes of zeros become a hole.
	holeBytes = 256 << 10
	// writeBackBytes is how much a writer lets pile up in the page cache. All of a project's writers sync the same file.
	writeBackBytes = 16 << 20
)

var (
	zeros   [holeBytes]byte
	buffers = sync.Pool{New: func() any { return new([bufferBytes]byte) }}
)

// output writes one Writer's blocks. It gathers small contents that follow each other into one write.
type output struct {
	dir    string
	data   *os.File
	states layerdata.States
	buffer *[bufferBytes]byte
	// pending is the place of the blocks at the start of the buffer.
	pending extent
	// written has all that was marked as Written.
	written []extent
	// bytes counts what was written, and unflushed what of that the disk has not been given yet.
	bytes, unflushed int64
	// hasStaleDraft is set if the writer's room may not be a hole.
	hasStaleDraft bool
}

func newOutput(l *ledger) *output { return &output{dir: l.dir, data: l.data, states: l.states} }

func (o *output) close() {
	if o.buffer != nil {
		buffers.Put(o.buffer)
	}
}

func bytesOf(blocks int64) int64 { return blocks * layerdata.BlockSize }

// next returns whole blocks for the next content, with zeros after its size.
func (o *output) next(size int64) ([]byte, error) {
	if o.buffer == nil {
		o.buffer = buffers.Get().(*[bufferBytes]byte)
	}
	length := bytesOf(layerdata.BlocksFor(size))
	if bytesOf(o.pending.blocks())+length > bufferBytes {
		if err := o.flush(); err != nil {
			return nil, err
		}
	}
	blocks := o.buffer[bytesOf(o.pending.blocks()):][:length]
	clear(blocks[size:])
	return blocks, nil
}

// put gives a place to the blocks that next has returned.
func (o *output) put(place extent) error {
	if place.start == o.pending.end {
		o.pending.end = place.end
		return nil
	}
	blocks := o.buffer[bytesOf(o.pending.blocks()):][:bytesOf(place.blocks())]
	if err := o.flush(); err != nil {
		return err
	}
	copy(o.buffer[:], blocks)
	o.pending = place
	return nil
}

func (o *output) flush() error {
	if o.pending.blocks() == 0 {
		return nil
	}
	if _, err := o.write(o.buffer[:bytesOf(o.pending.blocks())], bytesOf(o.pending.start)); err != nil {
		return err
	}
	if err := o.markWritten(o.pending); err != nil {
		return err
	}
	o.pending.start = o.pending.end
	return nil
}

// write leaves out runs of zeros, and returns how many bytes it has written.
func (o *output) write(blocks []byte, address int64) (written int64, err error) {
	for piece := range slices.Chunk(blocks, holeBytes) {
		if !bytes.Equal(piece, zeros[:len(piece)]) {
			if _, err := o.data.WriteAt(piece, address); err != nil {
				return written, err
			}
			written += int64(len(piece))
			o.bytes += int64(len(piece))
		}
		address += int64(len(piece))
	}
	return written, nil
}

// markWritten lets readers and other writers rely on some blocks.
func (o *output) markWritten(e extent) error {
	o.written = append(o.written, e)
	o.unflushed += bytesOf(e.blocks())
	if o.unflushed >= writeBackBytes {
		o.unflushed = 0
		_ = unix.SyncFileRange(int(o.data.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WRITE) // The sync at the end reports any error.
	}
	return o.states.Set(bytesOf(e.start), bytesOf(e.blocks()), layerdata.Written)
}

func (o *output) isPresent(e extent) (bool, error) {
	states, err := o.states.Of(bytesOf(e.start), bytesOf(e.blocks()))
	return !slices.ContainsFunc(states, func(state layerdata.State) bool { return !layerdata.IsPresent(state) }), err
}

// writeDraft writes a large content to blocks that nothing names yet. It returns how many bytes it has written.
func (o *output) writeDraft(draft extent, size int64, content io.Reader) (written int64, err error) {
	for done := int64(0); done < size; done += holeBytes {
		length := min(holeBytes, size-done)
		blocks, err := o.next(length)
		if err != nil {
			return written, err
		}
		if _, err := io.ReadFull(content, blocks[:length]); err != nil {
			return written, err
		}
		n, err := o.write(blocks, bytesOf(draft.start)+done)
		written += n
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

func (o *output) dropDraft(draft extent, written int64) error {
	o.bytes -= written
	err := punch(o.data, bytesOf(draft.start), bytesOf(draft.end))
	if err != nil {
		o.hasStaleDraft = true
	}
	return err
}

// copyToAbsent fills what a content lacks from a draft of the same content.
func (o *output) copyToAbsent(draft, place extent) error {
	whole := layerdata.Run{Length: bytesOf(place.blocks()), Address: bytesOf(place.start)}
	return o.states.EachAbsent(whole, func(part layerdata.Run, _ []layerdata.State) error {
		for offset := part.Offset; offset < part.End(); offset += holeBytes {
			blocks, err := o.next(min(holeBytes, part.End()-offset))
			if err != nil {
				return err
			}
			if _, err := o.data.ReadAt(blocks, bytesOf(draft.start)+offset); err != nil {
				return err
			}
			if _, err := o.write(blocks, whole.Address+offset); err != nil {
				return err
			}
		}
		return o.markWritten(extent{start: part.Address / layerdata.BlockSize, end: (part.Address + part.Length) / layerdata.BlockSize})
	})
}

// sync returns once all data that the layer has written or found, and the size of the file, are on the disk.
func (o *output) sync() error {
	if err := o.flush(); err != nil {
		return err
	}
	if err := o.data.Sync(); err != nil {
		return err
	}
	// A failure that was being marked while these blocks were written must not have the last word.
	unlock, err := layerdata.LockContent(o.dir, unix.LOCK_SH)
	if err != nil {
		return err
	}
	defer unlock()
	for _, e := range joined(o.written) {
		if err := o.states.Set(bytesOf(e.start), bytesOf(e.blocks()), layerdata.Synced); err != nil {
			return err
		}
	}
	return nil
}
