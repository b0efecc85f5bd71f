package contentstore

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"ramet/internal/image/layerdata"
	"ramet/internal/sys/hostfile"
)

// Writer makes the map of one layer, from its files' contents in their order. After an error it can only be closed.
type Writer struct {
	store  *Store
	ledger *ledger
	output *output
	// room has the addresses that this writer gives to new content next.
	room extent
	// held has the contents that count this writer as a user, and byHash their indexes.
	held   []layerdata.Reference
	byHash map[[sha256.Size]byte]int
	runs   []layerdata.Run
	isLazy bool
}

// NewWriter returns an empty layer. The caller closes the writer.
func (s *Store) NewWriter() (*Writer, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.openLocked(); err != nil {
		return nil, err
	}
	s.writers++
	return &Writer{store: s, ledger: s.ledger, output: newOutput(s.ledger), byHash: make(map[[sha256.Size]byte]int)}, nil
}

// Written returns how many bytes the writer has added to the disk.
func (w *Writer) Written() int64 { return w.output.bytes }

// Add appends a file's content to the layer, and stores it unless the project has it. It returns the content's SHA-256.
func (w *Writer) Add(size int64, content io.Reader) (sum [sha256.Size]byte, err error) {
	if size > bufferBytes {
		return w.addLarge(size, content)
	}
	blocks, err := w.output.next(size)
	if err != nil {
		return sum, err
	}
	if _, err := io.ReadFull(content, blocks[:size]); err != nil {
		return sum, err
	}
	sum = sha256.Sum256(blocks[:size])
	if size == 0 {
		return sum, nil
	}
	reference, origin, err := w.append(sum, size)
	if err != nil || origin == inThisLayer {
		return sum, err
	}
	if origin == inAnotherLayer {
		isPresent, err := w.output.isPresent(extentOf(reference))
		if err != nil || isPresent {
			return sum, err
		}
	}
	return sum, w.output.put(extentOf(reference))
}

// addLarge has to write a content before it knows its hash.
func (w *Writer) addLarge(size int64, content io.Reader) (sum [sha256.Size]byte, err error) {
	draft, err := w.makeRoom(layerdata.BlocksFor(size))
	if err != nil {
		return sum, err
	}
	hash := sha256.New()
	written, err := w.output.writeDraft(draft, size, io.TeeReader(content, hash))
	if err != nil {
		return sum, errors.Join(err, w.output.dropDraft(draft, written))
	}
	sum = [sha256.Size]byte(hash.Sum(nil))
	reference, origin, err := w.append(sum, size)
	if err != nil {
		return sum, errors.Join(err, w.output.dropDraft(draft, written))
	}
	if origin == isNew {
		return sum, w.output.markWritten(draft)
	}
	copyErr := w.output.copyToAbsent(draft, extentOf(reference))
	return sum, errors.Join(copyErr, w.output.dropDraft(draft, written))
}

// Announced is a content whose data is to come later.
type Announced struct {
	Sum  [sha256.Size]byte
	Size int64
}

// reservedAtOnce is how many contents Reserve places before it gives other writers a turn.
const reservedAtOnce = 8192

// Reserve makes an empty layer a lazy one with some contents. An image's first start waits for it.
func (w *Writer) Reserve(contents []Announced) error {
	w.isLazy = true
	w.byHash = make(map[[sha256.Size]byte]int, len(contents))
	w.held = make([]layerdata.Reference, 0, len(contents))
	if err := w.growTable(len(contents)); err != nil {
		return err
	}
	for batch := range slices.Chunk(contents, reservedAtOnce) {
		if err := w.reserveBatch(batch); err != nil {
			return err
		}
	}
	return nil
}

func (w *Writer) growTable(contents int) error {
	w.store.mu.Lock()
	defer w.store.mu.Unlock()
	return w.ledger.table.grow(contents)
}

func (w *Writer) reserveBatch(batch []Announced) error {
	w.store.mu.Lock()
	defer w.store.mu.Unlock()
	for _, content := range batch {
		if content.Size == 0 {
			continue
		}
		if _, _, err := w.appendLocked(content.Sum, content.Size); err != nil {
			return err
		}
	}
	return nil
}

// origin says who had a content first.
type origin int

const (
	isNew origin = iota
	inThisLayer
	inAnotherLayer
)

func (w *Writer) append(sum [sha256.Size]byte, size int64) (layerdata.Reference, origin, error) {
	w.store.mu.Lock()
	defer w.store.mu.Unlock()
	return w.appendLocked(sum, size)
}

func (w *Writer) appendLocked(sum [sha256.Size]byte, size int64) (layerdata.Reference, origin, error) {
	blocks := layerdata.BlocksFor(size)
	reference, origin, err := w.holdLocked(sum, blocks)
	if err != nil {
		return reference, origin, err
	}
	if int64(reference.Blocks) != blocks {
		return reference, origin, fmt.Errorf("two contents of different sizes have the hash %x", sum)
	}
	run := layerdata.Run{Length: blocks * layerdata.BlockSize, Address: int64(reference.Block) * layerdata.BlockSize}
	if len(w.runs) == 0 {
		w.runs = append(w.runs, run)
		return reference, origin, nil
	}
	last := &w.runs[len(w.runs)-1]
	if last.Address+last.Length == run.Address {
		last.Length += run.Length
		return reference, origin, nil
	}
	run.Offset = last.End()
	w.runs = append(w.runs, run)
	return reference, origin, nil
}

// holdLocked finds a content's place, or gives it the start of the writer's room.
func (w *Writer) holdLocked(sum [sha256.Size]byte, blocks int64) (layerdata.Reference, origin, error) {
	if index, isHeld := w.byHash[sum]; isHeld {
		return w.held[index], inThisLayer, nil
	}
	if reference, isKnown := w.ledger.use(sum); isKnown {
		w.remember(reference)
		return reference, inAnotherLayer, nil
	}
	place, err := w.makeRoomLocked(blocks)
	if err != nil {
		return layerdata.Reference{}, isNew, err
	}
	reference := layerdata.Reference{Sum: sum, Block: uint32(place.start), Blocks: uint32(blocks)}
	if err := w.ledger.table.insert(reference); err != nil {
		return layerdata.Reference{}, isNew, err
	}
	w.room.start = place.end
	w.remember(reference)
	return reference, isNew, nil
}

func (w *Writer) remember(reference layerdata.Reference) {
	w.byHash[reference.Sum] = len(w.held)
	w.held = append(w.held, reference)
}

// makeRoom returns the place that the next new content of some blocks will get.
func (w *Writer) makeRoom(blocks int64) (extent, error) {
	w.store.mu.Lock()
	defer w.store.mu.Unlock()
	return w.makeRoomLocked(blocks)
}

func (w *Writer) makeRoomLocked(blocks int64) (_ extent, err error) {
	if w.room.blocks() < blocks {
		w.room, err = w.ledger.widen(w.room, blocks)
	}
	return extent{start: w.room.start, end: w.room.start + blocks}, err
}

// Commit returns once the layer's map and its data are on the disk. If the layer has a map already, that one stays.
// A whole map does replace a lazy one. Both name the same blocks, so the lazy one's readers notice nothing.
func (w *Writer) Commit(layer string) error {
	if err := w.output.sync(); err != nil {
		return err
	}
	encoded, err := layerdata.EncodeMap(layer, !w.isLazy, w.runs, w.held)
	if err != nil {
		return err
	}
	draft, err := w.store.writeDraft(encoded)
	if err != nil {
		return err
	}
	defer removeDraft(draft)
	if err := w.publish(encoded, draft, w.store.mapPath(layer)); err != nil {
		return err
	}
	return hostfile.Sync(w.store.imagesDir)
}

func (s *Store) writeDraft(encoded []byte) (path string, err error) {
	file, err := os.CreateTemp(s.dir, draftPrefix)
	if err != nil {
		return "", err
	}
	_, writeErr := file.Write(encoded)
	if err := errors.Join(writeErr, file.Chmod(0o400), file.Sync(), file.Close()); err != nil {
		return "", errors.Join(err, os.Remove(file.Name()))
	}
	return file.Name(), nil
}

// publish hands the writer's contents over to the map.
func (w *Writer) publish(encoded []byte, draft, path string) error {
	w.store.mu.Lock()
	defer w.store.mu.Unlock()
	existing, err := readMap(path)
	if errors.Is(err, fs.ErrNotExist) {
		if err := os.Rename(draft, path); err != nil {
			return err
		}
		w.held = nil
		return nil
	}
	if err != nil {
		return fmt.Errorf("%s: %w", filepath.Base(path), err)
	}
	if existing.IsWhole() || w.isLazy {
		return nil
	}
	if err := checkSameBlocks(path, encoded); err != nil {
		return err
	}
	return os.Rename(draft, path)
}

func readMap(path string) (*layerdata.Map, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return layerdata.ReadMap(file)
}

// Close frees the content that no map has come to name. What it cannot free goes when the ledger is next opened.
func (w *Writer) Close() {
	w.output.close()
	w.store.mu.Lock()
	defer w.store.mu.Unlock()
	_ = w.ledger.release(w.held)
	if w.output.hasStaleDraft {
		_ = w.ledger.free([]extent{w.room})
	} else {
		w.ledger.segments.release(w.room)
	}
	w.store.writers--
	w.store.restLocked()
}
