package contentstore

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/iotest"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"ramet/internal/image/layerdata"
)

const scope = "0123-"

// memoryDir is on a tmpfs, where a sync costs nothing.
func memoryDir(t *testing.T) string {
	dir, err := os.MkdirTemp("/dev/shm", "ramet-content-")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func newStore(t *testing.T) *Store {
	store := New(memoryDir(t), scope)
	t.Cleanup(func() { must(t, store.Close()) })
	return store
}

func must(t rapid.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func randomBytes(seed byte, size int) []byte {
	content := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(content)
	return content
}

func padded(contents ...[]byte) []byte {
	var data []byte
	for _, content := range contents {
		data = append(data, content...)
		data = append(data, make([]byte, -len(data)&(layerdata.BlockSize-1))...)
	}
	return data
}

func addAll(writer *Writer, contents [][]byte) error {
	for _, content := range contents {
		sum, err := writer.Add(int64(len(content)), bytes.NewReader(content))
		if err != nil {
			return err
		}
		if sum != sha256.Sum256(content) {
			return fmt.Errorf("a content of %d bytes has the hash %x", len(content), sum)
		}
	}
	return nil
}

func storeWhole(store *Store, name string, contents ...[]byte) error {
	writer, err := store.NewWriter()
	if err != nil {
		return err
	}
	defer writer.Close()
	if err := addAll(writer, contents); err != nil {
		return err
	}
	return writer.Commit(name)
}

func storeLazy(t rapid.TB, store *Store, name string, contents ...[]byte) {
	writer, err := store.NewWriter()
	must(t, err)
	defer writer.Close()
	var announced []Announced
	for _, content := range contents {
		announced = append(announced, Announced{Sum: sha256.Sum256(content), Size: int64(len(content))})
	}
	must(t, writer.Reserve(announced))
	must(t, writer.Commit(name))
}

func openLayer(t rapid.TB, store *Store, name string) *layerdata.Layer {
	layerMap, err := readMap(store.mapPath(name))
	must(t, err)
	content, err := layerdata.OpenContent(store.dir)
	must(t, err)
	return &layerdata.Layer{Map: layerMap, Content: content}
}

// checkLayer compares each block that the layer calls present, and returns how many bytes those are.
func checkLayer(t rapid.TB, store *Store, name string, want []byte) (present int) {
	layer := openLayer(t, store, name)
	defer layer.Content.Close()
	if layer.Size() != int64(len(want)) {
		t.Fatalf("%s has %d bytes, want %d", name, layer.Size(), len(want))
	}
	for offset := int64(0); offset < layer.Size(); {
		run, err := layer.PresentAround(offset, offset, layer.Size())
		must(t, err)
		got := make([]byte, run.Length)
		_, err = layer.ReadAt(got, offset)
		must(t, err)
		if !bytes.Equal(got, want[offset:run.End()]) {
			t.Fatalf("%s has wrong data between %d and %d", name, offset, run.End())
		}
		present += len(got)
		offset += max(run.Length, layerdata.BlockSize)
	}
	return present
}

func dataBytes(t rapid.TB, store *Store) int {
	var stat unix.Stat_t
	err := unix.Stat(filepath.Join(store.dir, layerdata.DataFile), &stat)
	if !errors.Is(err, fs.ErrNotExist) {
		must(t, err)
	}
	return int(stat.Blocks * 512)
}

// crash leaves the files as a killed server does.
func crash(store *Store) *Store {
	store.mu.Lock()
	defer store.mu.Unlock()
	if store.ledger != nil {
		store.ledger.isInDoubt = true
	}
	_ = store.closeLocked()
	return New(store.imagesDir, scope)
}

func TestLayersKeepTheirDataAndShareIt(t *testing.T) {
	root := memoryDir(t)
	pool := [][]byte{nil, make([]byte, 5000), randomBytes(1, 3*layerdata.BlockSize)}
	for i := range 60 {
		pool = append(pool, randomBytes(byte(i+2), 1+i*80))
	}
	drawContents := rapid.SliceOfN(rapid.SampledFrom(pool), 0, 25)
	rapid.Check(t, func(t *rapid.T) {
		dir, err := os.MkdirTemp(root, "")
		must(t, err)
		defer func() { must(t, os.RemoveAll(dir)) }()
		store := New(dir, scope)
		defer func() { must(t, store.Close()) }()
		stored := make(map[string][][]byte)
		isWhole := make(map[string]bool)
		drawLayer := func(t *rapid.T) (string, [][]byte) {
			name := scope + rapid.SampledFrom([]string{"a", "b", "c", "d"}).Draw(t, "name")
			if _, isStored := stored[name]; !isStored {
				stored[name] = drawContents.Draw(t, "contents")
			}
			return name, stored[name]
		}
		drawStored := func(t *rapid.T) string {
			if len(stored) == 0 {
				t.Skip("there is no layer")
			}
			return rapid.SampledFrom(slices.Sorted(maps.Keys(stored))).Draw(t, "name")
		}
		t.Repeat(map[string]func(*rapid.T){
			"unpack": func(t *rapid.T) {
				name, contents := drawLayer(t)
				must(t, storeWhole(store, name, contents...))
				isWhole[name] = true
			},
			"map lazily": func(t *rapid.T) {
				name, contents := drawLayer(t)
				storeLazy(t, store, name, contents...)
			},
			"fill": func(t *rapid.T) {
				name := drawStored(t)
				data := padded(stored[name]...)
				start := rapid.IntRange(0, len(data)/layerdata.BlockSize).Draw(t, "start") * layerdata.BlockSize
				filler, err := layerdata.OpenFiller(store.mapPath(name))
				must(t, err)
				defer filler.Close()
				must(t, filler.Fill(int64(start), data[start:]))
				missing, err := filler.Missing(int64(start), int64(len(data)-start))
				must(t, err)
				if missing != 0 {
					t.Fatalf("%d bytes are missing after a fill", missing)
				}
			},
			"give up or crash while unpacking": func(t *rapid.T) {
				writer, err := store.NewWriter()
				must(t, err)
				must(t, addAll(writer, drawContents.Draw(t, "contents")))
				must(t, writer.output.flush())
				if rapid.Bool().Draw(t, "crash") {
					store = crash(store)
					must(t, store.Remove())
					return
				}
				writer.Close()
			},
			"remove": func(t *rapid.T) {
				name := drawStored(t)
				must(t, store.Remove(name))
				delete(stored, name)
				delete(isWhole, name)
			},
			"close": func(t *rapid.T) { must(t, store.Close()) },
			"": func(t *rapid.T) {
				distinct := make(map[string]bool)
				most := 0
				for name, contents := range stored {
					data := padded(contents...)
					if present := checkLayer(t, store, name, data); isWhole[name] && present != len(data) {
						t.Fatalf("the whole layer %s has %d of %d bytes", name, present, len(data))
					}
					for _, content := range contents {
						if !distinct[string(content)] {
							most += len(padded(content))
						}
						distinct[string(content)] = true
					}
				}
				if got := dataBytes(t, store); got > most {
					t.Fatalf("the data takes %d bytes, and the distinct contents have %d", got, most)
				}
			},
		})
	})
}

func TestLargeContentIsStoredOnce(t *testing.T) {
	store := newStore(t)
	large := randomBytes(1, bufferBytes+5)
	sparse := slices.Concat([]byte("start"), make([]byte, 2*bufferBytes), []byte("end"))
	small := randomBytes(2, 10)
	storeLazy(t, store, scope+"lazy", large)
	must(t, storeWhole(store, scope+"a", small, large, large, sparse))
	must(t, storeWhole(store, scope+"b", sparse, large, small))

	for name, want := range map[string][]byte{"lazy": padded(large), "a": padded(small, large, large, sparse), "b": padded(sparse, large, small)} {
		if present := checkLayer(t, store, scope+name, want); present != len(want) {
			t.Errorf("%s has %d of %d bytes", name, present, len(want))
		}
	}
	if got, most := dataBytes(t, store), len(large)+3*holeBytes; got > most {
		t.Errorf("the data takes %d bytes, want at most %d", got, most)
	}
	must(t, store.Remove(scope+"lazy", scope+"a", scope+"b"))
	must(t, store.Close())
	if got := store.Bytes(); got > layerdata.BlockSize {
		t.Errorf("an empty store takes %d bytes", got)
	}
}

func TestASourceThatFailsLeavesNothing(t *testing.T) {
	store := newStore(t)
	broken := errors.New("broken")
	writer, err := store.NewWriter()
	must(t, err)
	source := io.MultiReader(bytes.NewReader(randomBytes(1, bufferBytes)), iotest.ErrReader(broken))
	if _, err := writer.Add(2*bufferBytes, source); !errors.Is(err, broken) {
		t.Errorf("got %v", err)
	}
	writer.Close()
	if got := dataBytes(t, store); got != 0 {
		t.Errorf("%d bytes are left", got)
	}
}

func TestWritersShareContentAsTheyGo(t *testing.T) {
	store := newStore(t)
	var contents [][]byte
	for i := range 200 {
		contents = append(contents, randomBytes(byte(i), 9000))
	}
	var group errgroup.Group
	for i := range 4 {
		group.Go(func() error { return storeWhole(store, fmt.Sprint(scope, i), contents[i:]...) })
	}
	must(t, group.Wait())
	for i := range 4 {
		checkLayer(t, store, fmt.Sprint(scope, i), padded(contents[i:]...))
	}
	if got, want := dataBytes(t, store), len(padded(contents...)); got != want {
		t.Errorf("the data takes %d bytes, want %d", got, want)
	}
}

func TestFreedAddressesAreUsedAgain(t *testing.T) {
	store := newStore(t)
	for i := range 20 {
		must(t, storeWhole(store, fmt.Sprint(scope, i), randomBytes(byte(i), 10)))
		must(t, store.Remove(fmt.Sprint(scope, i-1)))
	}
	if got := len(store.ledger.segments); got != 2 {
		t.Errorf("two layers at a time have taken %d segments", got)
	}
}

func TestAFillerCannotWriteOnceItsLayerHasGone(t *testing.T) {
	store := newStore(t)
	old := randomBytes(1, layerdata.BlockSize)
	storeLazy(t, store, scope+"old", old)
	filler, err := layerdata.OpenFiller(store.mapPath(scope + "old"))
	must(t, err)
	defer filler.Close()
	must(t, store.Remove(scope+"old"))
	later := randomBytes(2, layerdata.BlockSize)
	storeLazy(t, store, scope+"later", later)

	if err := filler.Fill(0, old); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
	if present := checkLayer(t, store, scope+"later", later); present != 0 {
		t.Errorf("the later layer has %d bytes", present)
	}
}

func TestOnlySyncedDataOutlastsABoot(t *testing.T) {
	store := newStore(t)
	data := randomBytes(1, 3*layerdata.BlockSize)
	storeLazy(t, store, scope+"a", data)
	filler, err := layerdata.OpenFiller(store.mapPath(scope + "a"))
	must(t, err)
	defer filler.Close()
	must(t, filler.Fill(0, data[:layerdata.BlockSize]))
	must(t, filler.Sync())
	must(t, filler.Fill(0, data))

	for _, want := range []int{len(data), layerdata.BlockSize} {
		must(t, Recover(store.imagesDir))
		if present := checkLayer(t, store, scope+"a", data); present != want {
			t.Errorf("%d bytes are present, want %d", present, want)
		}
		must(t, os.WriteFile(filepath.Join(store.dir, bootFile), []byte("an earlier boot"), 0o600))
	}
}

func TestADamagedMapFreesNothingUntilItIsRemoved(t *testing.T) {
	store := New(memoryDir(t), scope)
	defer func() { _ = store.Close() }()
	good := randomBytes(1, 100)
	must(t, storeWhole(store, scope+"good", good))
	must(t, storeWhole(store, scope+"bad", randomBytes(2, 100)))
	must(t, os.Chmod(store.mapPath(scope+"bad"), 0o600))
	must(t, os.Truncate(store.mapPath(scope+"bad"), 200))
	store = crash(store)

	damage, isDamage := errors.AsType[*DamageError](store.CheckFreeing())
	if !isDamage || !slices.Equal(damage.Layers, []string{scope + "bad"}) {
		t.Errorf("got %v", damage)
	}
	// New content is stored meanwhile, and takes no block that a reader of the damaged layer may use.
	later := randomBytes(3, 100)
	must(t, storeWhole(store, scope+"later", later, good))
	checkLayer(t, store, scope+"later", padded(later, good))
	checkLayer(t, store, scope+"bad", padded(randomBytes(2, 100)))
	_ = store.Remove(scope + "later") // It reports the damage.
	if got := dataBytes(t, store); got != 3*layerdata.BlockSize {
		t.Errorf("%d bytes are left before the removal", got)
	}
	_ = store.Remove(scope + "bad") // It reports the damage.
	must(t, storeWhole(store, scope+"next", good))
	checkLayer(t, store, scope+"good", padded(good))
	if got := dataBytes(t, store); got != layerdata.BlockSize {
		t.Errorf("%d bytes are left after the removal", got)
	}
}

func TestRemovalFreesContentIfTheDiskTakesNoTable(t *testing.T) {
	store := New(memoryDir(t), scope)
	var contents [][]byte
	for i := range 2 * minSlots {
		contents = append(contents, randomBytes(byte(i), 100))
	}
	must(t, storeWhole(store, scope+"kept", contents[:minSlots]...))
	must(t, storeWhole(store, scope+"removed", contents...))
	store = crash(store)
	defer func() { must(t, store.Close()) }()

	// A directory in the table's place stands in for a full disk.
	table := filepath.Join(store.dir, tableFile)
	must(t, os.Remove(table))
	must(t, os.MkdirAll(filepath.Join(table, "obstacle"), 0o700))
	must(t, store.Remove(scope+"removed"))
	if got := dataBytes(t, store); got != minSlots*layerdata.BlockSize {
		t.Errorf("%d bytes are left", got)
	}
	must(t, store.Close())
	must(t, os.RemoveAll(table))
	must(t, storeWhole(store, scope+"next", contents...))
	checkLayer(t, store, scope+"kept", padded(contents[:minSlots]...))
	if got := dataBytes(t, store); got != len(contents)*layerdata.BlockSize {
		t.Errorf("%d bytes are stored", got)
	}
}

func TestOnlyAFetchedLayerIsMadeWhole(t *testing.T) {
	store := newStore(t)
	data := randomBytes(1, 2*layerdata.BlockSize)
	storeLazy(t, store, scope+"a", data)
	filler, err := layerdata.OpenFiller(store.mapPath(scope + "a"))
	must(t, err)
	defer filler.Close()

	for _, filled := range []int{layerdata.BlockSize, len(data)} {
		must(t, filler.Fill(0, data[:filled]))
		isWhole, err := store.MakeWhole(scope + "a")
		must(t, err)
		if isWhole != (filled == len(data)) {
			t.Errorf("with %d of %d bytes, the layer is whole: %v", filled, len(data), isWhole)
		}
		if present := checkLayer(t, store, scope+"a", data); present != filled {
			t.Errorf("%d bytes are present, want %d", present, filled)
		}
	}
	must(t, store.Remove(scope+"a"))
	if got := dataBytes(t, store); got != 0 {
		t.Errorf("%d bytes are left", got)
	}
}

func TestALazyMapIsNotReplacedByOneWithOtherContent(t *testing.T) {
	store := newStore(t)
	announced := randomBytes(1, 100)
	storeLazy(t, store, scope+"a", announced)

	err := storeWhole(store, scope+"a", randomBytes(2, 100))
	if !errors.Is(err, layerdata.ErrDamagedMap) {
		t.Errorf("got %v", err)
	}
	checkLayer(t, store, scope+"a", padded(announced))
}

func TestLostDataNeverTurnsIntoZeros(t *testing.T) {
	store := newStore(t)
	must(t, storeWhole(store, scope+"old", randomBytes(1, 100)))
	must(t, store.Close())
	must(t, os.RemoveAll(store.dir))

	later := randomBytes(2, 100)
	if err := storeWhole(store, scope+"later", later); !errors.Is(err, errDataLost) {
		t.Errorf("got %v", err)
	}
	layer := openLayer(t, store, scope+"old")
	defer layer.Content.Close()
	got := make([]byte, 4)
	if _, err := layer.ReadAt(got, 0); err == nil {
		t.Errorf("the old layer reads %q", got)
	}
	must(t, store.Remove(scope+"old"))
	must(t, storeWhole(store, scope+"later", later))
}

func TestAFailureWaitsForAFillInProgress(t *testing.T) {
	store := newStore(t)
	storeLazy(t, store, scope+"a", randomBytes(1, 100))
	filler, err := layerdata.OpenFiller(store.mapPath(scope + "a"))
	must(t, err)
	defer filler.Close()
	endFill, err := layerdata.LockContent(store.dir, unix.LOCK_SH)
	must(t, err)

	marked := make(chan error, 1)
	go func() { marked <- filler.MarkFailed(0, layerdata.BlockSize) }()
	time.Sleep(20 * time.Millisecond)
	if len(marked) > 0 {
		t.Error("the failure could have overwritten the state of a block that was being filled")
	}
	endFill()
	must(t, <-marked)
}
