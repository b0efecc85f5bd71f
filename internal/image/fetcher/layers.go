package fetcher

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"ramet/internal/image/layerdata"
	"ramet/internal/storage/chunkstore"
)

const (
	// A project's open layers are bounded by their number, and by the size of their maps and lists on the disk.
	maxOpenLayers = 256
	maxOpenBytes  = 32 << 20
	// restInterval is how often the layers are synced, and those closed that have not been used since the last time.
	restInterval = 5 * time.Second
	// maxFilledGap is the longest run of zeros that is filled along with the data after it. Longer ones wait for a reader.
	maxFilledGap = 1 << 20
)

// layer is an open layer. The fields above users do not change.
type layer struct {
	name   string
	filler *layerdata.Filler
	// list is the file from which stored was read. listErr says why a lazy layer has no stored.
	list    os.FileInfo
	stored  chunkstore.StoredFile
	listErr error
	history *history
	bytes   int64

	// These belong to openLayers.
	users    int
	lastUse  time.Time
	isListed bool
}

// chunksOf returns the indexes, from first up to last, of the chunks that have data between two offsets.
func (l *layer) chunksOf(start, end int64) (first, last int) {
	first = l.stored.FirstChunkAfter(start)
	last = first
	for last < len(l.stored.Chunks) && l.stored.Chunks[last].Start() < end {
		last++
	}
	return first, last
}

func (l *layer) placeOf(index int) place { return place{l.name, l.stored.Chunks[index].Start()} }

// fillZeros makes present the blocks between two offsets that no chunk has.
func (l *layer) fillZeros(start, end int64) error {
	first, last := l.chunksOf(start, end)
	for _, chunk := range l.stored.Chunks[first:last] {
		for _, run := range chunk.Runs {
			if err := l.fillGap(start, min(run.Offset, end)); err != nil {
				return err
			}
			start = max(start, run.Offset+run.Length)
		}
	}
	return l.fillGap(start, end)
}

func (l *layer) fillGap(start, end int64) error {
	if start >= end {
		return nil
	}
	return l.filler.FillZeros(start, end-start)
}

// missing returns how many bytes of a chunk's data are absent. Other layers may have brought some or all of them.
func (l *layer) missing(chunk *chunkstore.Chunk) (total int64, _ error) {
	for _, run := range chunk.Runs {
		bytes, err := l.filler.Missing(run.Offset, run.Length)
		if err != nil {
			return 0, err
		}
		total += bytes
	}
	return total, nil
}

// fill stores the checked data of the chunk with an index.
func (l *layer) fill(index int, data []byte) error {
	var end int64
	if index > 0 {
		end = l.stored.Chunks[index-1].End()
	}
	return l.stored.Chunks[index].EachRun(data, func(data []byte, offset int64) error {
		if offset-end <= maxFilledGap {
			if err := l.fillGap(end, offset); err != nil {
				return err
			}
		}
		end = offset + int64(len(data))
		return l.filler.Fill(offset, data)
	})
}

// openLayers keeps the layers open that one project has used lately.
type openLayers struct {
	imagesDir  string
	sealingKey [32]byte
	reporter   *reporter

	mu       sync.Mutex
	released sync.Cond
	byName   map[string]*layer
	bytes    int64
	// isRestDue is set while a timer will call rest.
	isRestDue bool
}

func newOpenLayers(imagesDir string, sealingKey [32]byte, reporter *reporter) *openLayers {
	o := &openLayers{imagesDir: imagesDir, sealingKey: sealingKey, reporter: reporter, byName: make(map[string]*layer)}
	o.released.L = &o.mu
	return o
}

func (o *openLayers) listPath(name string) string {
	return filepath.Join(o.imagesDir, name+ListExtension)
}

// acquire returns a layer that stays open until its release. A caller may hold only one at a time.
func (o *openLayers) acquire(name string) (*layer, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for !o.hasCurrentLocked(name) {
		if !o.makeRoomLocked() {
			o.released.Wait()
			continue
		}
		if err := o.openLocked(name); err != nil {
			return nil, err
		}
		break
	}
	l := o.byName[name]
	l.users++
	l.lastUse = time.Now()
	return l, nil
}

// hasCurrentLocked drops a layer whose map or list has been replaced.
func (o *openLayers) hasCurrentLocked(name string) bool {
	l := o.byName[name]
	if l == nil {
		return false
	}
	list, _ := os.Stat(o.listPath(name))
	if !l.filler.IsRemoved() && isSameVersion(list, l.list) {
		return true
	}
	o.dropLocked(l)
	return false
}

// isSameVersion takes nil for a file that is missing. It also compares the times, since a new file can get an old one's inode.
func isSameVersion(a, b os.FileInfo) bool {
	if a == nil || b == nil {
		return a == nil && b == nil
	}
	return os.SameFile(a, b) && a.ModTime().Equal(b.ModTime())
}

// makeRoomLocked reports whether another layer may be opened.
func (o *openLayers) makeRoomLocked() bool {
	for len(o.byName) >= maxOpenLayers || o.bytes >= maxOpenBytes {
		var oldest *layer
		for _, l := range o.byName {
			if l.users == 0 && (oldest == nil || l.lastUse.Before(oldest.lastUse)) {
				oldest = l
			}
		}
		if oldest == nil {
			return false
		}
		o.dropLocked(oldest)
	}
	return true
}

func (o *openLayers) openLocked(name string) error {
	mapPath := filepath.Join(o.imagesDir, name+layerdata.MapExtension)
	mapInfo, err := os.Stat(mapPath)
	if err != nil {
		return err
	}
	filler, err := layerdata.OpenFiller(mapPath)
	if err != nil {
		return err
	}
	l := &layer{name: name, filler: filler, bytes: mapInfo.Size(), isListed: true}
	l.list, _ = os.Stat(o.listPath(name)) // If there is none, readList says so.
	if !filler.IsWhole() {
		l.listErr = o.readList(l)
	}
	l.history = newHistory(len(l.stored.Chunks))
	o.byName[name] = l
	o.bytes += l.bytes
	if !o.isRestDue {
		o.isRestDue = true
		time.AfterFunc(restInterval, o.rest)
	}
	return nil
}

func (o *openLayers) readList(l *layer) error {
	sealed, err := os.ReadFile(o.listPath(l.name))
	if err != nil {
		return err
	}
	stored, err := chunkstore.OpenStoredFile(o.sealingKey, l.name, sealed)
	if err != nil {
		return err
	}
	if stored.Size != l.filler.Size() {
		return fmt.Errorf("the store has %d bytes of a layer of %d", stored.Size, l.filler.Size())
	}
	l.stored = stored
	l.bytes += int64(len(sealed))
	o.reporter.setProject(stored.Key.Project)
	return nil
}

func (o *openLayers) release(l *layer) {
	o.mu.Lock()
	defer o.mu.Unlock()
	l.users--
	o.closeIfUnusedLocked(l)
	o.released.Broadcast()
}

func (o *openLayers) dropLocked(l *layer) {
	delete(o.byName, l.name)
	o.bytes -= l.bytes
	l.isListed = false
	o.closeIfUnusedLocked(l)
}

// closeIfUnusedLocked does not sync. What was filled since the last rest is then fetched again after the host's next boot.
func (o *openLayers) closeIfUnusedLocked(l *layer) {
	if l.users == 0 && !l.isListed {
		l.filler.Close()
	}
}

// sync makes what has been filled survive a restart of the host.
func (o *openLayers) sync() {
	o.mu.Lock()
	layers := slices.Collect(maps.Values(o.byName))
	o.mu.Unlock()
	for _, l := range layers {
		if o.holdIfListed(l) {
			o.reporter.addProblem(l.filler.Sync())
			o.release(l)
		}
	}
}

func (o *openLayers) holdIfListed(l *layer) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if l.isListed {
		l.users++
	}
	return l.isListed
}

// rest runs for as long as any layer is open, so an idle fetcher has no timer.
func (o *openLayers) rest() {
	o.mu.Lock()
	var idle []*layer
	for _, l := range o.byName {
		if l.users == 0 && time.Since(l.lastUse) >= restInterval {
			idle = append(idle, l)
		}
	}
	o.mu.Unlock()
	began := time.Now()
	o.sync()

	o.mu.Lock()
	defer o.mu.Unlock()
	for _, l := range idle {
		if l.isListed && l.lastUse.Before(began) {
			o.dropLocked(l)
		}
	}
	o.isRestDue = len(o.byName) > 0
	if o.isRestDue {
		time.AfterFunc(restInterval, o.rest)
	}
}
