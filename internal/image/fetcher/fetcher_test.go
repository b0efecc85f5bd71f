package fetcher

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"ramet/internal/image/contentstore"
	"ramet/internal/image/layerdata"
	"ramet/internal/storage/chunkstore"
)

const (
	testScope = "0a-"
	testLayer = testScope + "layer"
	testImage = testScope + "image.erofs"
	block     = layerdata.BlockSize
	// The tests cut their own chunks, which are small.
	chunkBytes = 2 * block
	roundTrip  = 10 * time.Millisecond
)

// fakeStore takes a round trip for each request.
type fakeStore struct {
	chunkstore.ObjectStore
	mu      sync.Mutex
	objects map[string][]byte
	gets    int
	// fault, if it is set, may answer in place of the store.
	fault func(ctx context.Context) error
}

func (s *fakeStore) Get(ctx context.Context, name string) ([]byte, error) {
	s.mu.Lock()
	s.gets++
	object, fault := s.objects[name], s.fault
	s.mu.Unlock()
	time.Sleep(roundTrip)
	if fault != nil {
		if err := fault(ctx); err != nil {
			return nil, err
		}
	}
	if object == nil {
		return nil, fs.ErrNotExist
	}
	return object, nil
}

func (s *fakeStore) change(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

func (s *fakeStore) setFault(fault func(context.Context) error) { s.change(func() { s.fault = fault }) }

func (s *fakeStore) requests() (count int) {
	s.change(func() { count = s.gets })
	return count
}

func refuse(context.Context) error { return errors.New("connection refused") }

func stall(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

type keyStore struct{}

func (keyStore) PutArchiveKeys(context.Context, ...chunkstore.KeyRecord) error { return nil }
func (keyStore) ArchiveKeys(context.Context) ([]chunkstore.KeyRecord, error)   { return nil, nil }

// node is a fetcher with one project, in a bubble. It plays the server too.
type node struct {
	t        *testing.T
	dir      string
	store    *fakeStore
	key      *chunkstore.Key
	fetcher  *fetcher
	project  *project
	reports  chan Report
	diskLeft atomic.Int64

	mu    sync.Mutex
	reads []Range
	// onDoubt is what the server does about a doubted list.
	onDoubt func()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newNode(t *testing.T) *node {
	n := &node{t: t, dir: t.TempDir(), store: &fakeStore{objects: make(map[string][]byte)}, reports: make(chan Report, maxUnsentReports)}
	keys, err := chunkstore.OpenKeyring(t.Context(), keyStore{}, chunkstore.MasterKeys{Keys: []string{chunkstore.NewMasterKey()}})
	must(t, err)
	n.key, err = keys.Current(t.Context(), "project")
	must(t, err)
	n.fetcher = newFetcher(n.dir, n.store, [32]byte{1}, n.reports)
	n.diskLeft.Store(1 << 40)
	n.fetcher.diskLeft = n.diskLeft.Load
	n.project = newProject(n.fetcher, testScope)
	return n
}

// withNode runs a test on a node that has a lazy layer with some data.
func withNode(t *testing.T, data []byte, test func(n *node, reader *layerdata.Layer)) {
	synctest.Test(t, func(t *testing.T) {
		n := newNode(t)
		reader := n.addLayer(testLayer, data)
		fifo, err := unix.Open(filepath.Join(layerdata.ContentDir(n.dir, testScope), layerdata.RequestsFile), unix.O_RDONLY|unix.O_NONBLOCK, 0)
		must(t, err)
		defer unix.Close(fifo)
		ctx, stop := context.WithCancel(t.Context())
		defer time.Sleep(2 * giveUpAfter) // All jobs end, and the layers are closed.
		defer stop()
		go n.project.serve(polledFIFO{ctx, fifo})
		go n.takeReports(ctx)
		test(n, reader)
	})
}

// polledFIFO sleeps while it is empty, since time stands still in a bubble while a read blocks.
type polledFIFO struct {
	ctx context.Context
	fd  int
}

func (f polledFIFO) Read(p []byte) (int, error) {
	for f.ctx.Err() == nil {
		if n, _ := unix.Read(f.fd, p); n > 0 {
			return n, nil
		}
		time.Sleep(time.Millisecond)
	}
	return 0, io.EOF
}

func (n *node) takeReports(ctx context.Context) {
	for {
		select {
		case report := <-n.reports:
			n.mu.Lock()
			n.reads = append(n.reads, report.Reads[testImage]...)
			if len(report.Doubted) > 0 && n.onDoubt != nil {
				n.onDoubt()
			}
			n.mu.Unlock()
			n.project.reporter.settle(report.Doubted)
		case <-ctx.Done():
			return
		}
	}
}

// upload stores a layer's data and writes its list. Like the real cutter, it leaves out the blocks of zeros.
func (n *node) upload(name string, data []byte) {
	stored := chunkstore.StoredFile{Key: n.key, Size: int64(len(data))}
	var content []byte
	chunk := new(chunkstore.Chunk)
	for offset := 0; offset < len(data); offset += block {
		if next := data[offset:][:block]; !bytes.Equal(next, make([]byte, block)) {
			content = append(content, next...)
			chunk.Runs = append(chunk.Runs, chunkstore.Run{Offset: int64(offset), Length: block})
		}
		if len(content) == chunkBytes || len(content) > 0 && offset+block == len(data) {
			chunk.ID = sha256.Sum256(noise(32, rand.Uint64()))
			object := chunkstore.ObjectName(n.key.ID, chunk.ID)
			n.store.change(func() { n.store.objects[object] = n.key.Seal(object, content) })
			stored.Chunks = append(stored.Chunks, chunk)
			chunk = new(chunkstore.Chunk)
			content = nil
		}
	}
	draft := filepath.Join(n.dir, "draft")
	must(n.t, os.WriteFile(draft, stored.Seal(n.fetcher.sealingKey, name), 0o600))
	must(n.t, os.Rename(draft, filepath.Join(n.dir, name+ListExtension)))
}

// addLayer makes a lazy layer of one file.
func (n *node) addLayer(name string, data []byte) *layerdata.Layer {
	n.upload(name, data)
	contents := contentstore.New(n.dir, name[:len(testScope)])
	defer func() { must(n.t, contents.Close()) }()
	writer, err := contents.NewWriter()
	must(n.t, err)
	defer writer.Close()
	must(n.t, writer.Reserve([]contentstore.Announced{{Sum: sha256.Sum256(data), Size: int64(len(data))}}))
	must(n.t, writer.Commit(name))

	encoded, err := os.ReadFile(filepath.Join(n.dir, name+layerdata.MapExtension))
	must(n.t, err)
	layerMap, err := layerdata.ParseMap(encoded)
	must(n.t, err)
	content, err := layerdata.OpenContent(layerdata.ContentDir(n.dir, name))
	must(n.t, err)
	n.t.Cleanup(content.Close)
	return &layerdata.Layer{Map: layerMap, Content: content, Image: testImage}
}

func noise(length int, seed uint64) []byte {
	data := make([]byte, length)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16), byte(seed >> 24), byte(seed >> 32)}).Read(data)
	return data
}

var hundredChunks = noise(100*chunkBytes, 1)

// read reads the first block of a chunk of hundredChunks, and returns how long that has taken.
func (n *node) read(reader *layerdata.Layer, chunk int) (time.Duration, error) {
	n.t.Helper()
	began := time.Now()
	got := make([]byte, block)
	_, err := reader.ReadAt(got, int64(chunk*chunkBytes))
	if err == nil && !bytes.Equal(got, hundredChunks[chunk*chunkBytes:][:block]) {
		n.t.Errorf("chunk %d has the wrong data", chunk)
	}
	return time.Since(began), err
}

func (n *node) mustRead(reader *layerdata.Layer, chunk int, within time.Duration) {
	n.t.Helper()
	took, err := n.read(reader, chunk)
	if err != nil || took > within {
		n.t.Errorf("the read of chunk %d took %v, and gave %v", chunk, took, err)
	}
}

func (n *node) mustFail(reader *layerdata.Layer, chunk int, cause Cause, within time.Duration) {
	n.t.Helper()
	began := time.Now()
	took, err := n.read(reader, chunk)
	if !errors.Is(err, layerdata.ErrNotFetched) || took > within {
		n.t.Errorf("the read of chunk %d took %v, and gave %v", chunk, took, err)
	}
	failure, _ := LastFailure(n.dir, testImage)
	if failure.Cause != cause || failure.At.Before(began) {
		n.t.Errorf("the last failure is %+v, want the cause %d", failure, cause)
	}
}

func TestALayerWithZerosReadsBackWhole(t *testing.T) {
	zeros := func(blocks int) []byte { return make([]byte, blocks*block) }
	data := slices.Concat(zeros(3), noise(block, 1), zeros(1), noise(4*block, 2), zeros(2*maxFilledGap/block), noise(2*block, 3), zeros(2))
	withNode(t, data, func(_ *node, reader *layerdata.Layer) {
		got := make([]byte, len(data))
		for _, index := range rand.New(rand.NewPCG(1, 1)).Perm(len(data) / block) {
			_, err := reader.ReadAt(got[index*block:][:block], int64(index*block))
			must(t, err)
		}
		if !bytes.Equal(got, data) {
			t.Error("the data differs")
		}
	})
}

func TestReadersOfOneChunkShareItsDownload(t *testing.T) {
	withNode(t, hundredChunks, func(n *node, reader *layerdata.Layer) {
		var readers sync.WaitGroup
		for range 20 {
			readers.Go(func() { n.mustRead(reader, 0, 2*roundTrip) })
		}
		readers.Wait()
		if got := n.store.requests(); got != 1+neighboursAhead {
			t.Errorf("the store got %d requests", got)
		}
	})
}

func TestTheNeighboursOfAMissWaitInMemory(t *testing.T) {
	withNode(t, hundredChunks, func(n *node, reader *layerdata.Layer) {
		n.mustRead(reader, 50, 2*roundTrip)
		time.Sleep(time.Second)
		present, err := reader.PresentAround(50*chunkBytes, 0, reader.Size())
		if err != nil || present.Length != chunkBytes {
			t.Errorf("the disk has %+v, %v", present, err)
		}
		n.store.setFault(refuse)
		n.mustRead(reader, 50+neighboursAhead, roundTrip/2)
		n.mustRead(reader, 50-neighboursBehind, roundTrip/2)
		time.Sleep(2 * spareLifetime)
		n.mustFail(reader, 51, Unreachable, 2*giveUpAfter)
	})
}

func TestSparesAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s spares
		object := make([]byte, maxSpareBytes/64)
		for i := range 65 {
			s.add(strconv.Itoa(i), object)
		}
		if s.take("0") != nil || s.take("1") == nil {
			t.Error("the oldest spare is not the only one that has gone")
		}
	})
}

func TestASequentialReaderSeldomWaits(t *testing.T) {
	for _, step := range []int{1, -1} {
		withNode(t, hundredChunks, func(n *node, reader *layerdata.Layer) {
			began := time.Now()
			for i := range 100 {
				n.mustRead(reader, (100+step*i+min(step, 0))%100, 3*roundTrip)
			}
			if took := time.Since(began); took > 22*roundTrip {
				t.Errorf("100 chunks in steps of %d took %v", step, took)
			}
			if got := n.store.requests(); got != 100 {
				t.Errorf("the store got %d requests", got)
			}
		})
	}
}

func TestAStalledOrFailedRequestIsRepeated(t *testing.T) {
	for _, fault := range []func(context.Context) error{stall, refuse} {
		withNode(t, hundredChunks, func(n *node, reader *layerdata.Layer) {
			n.store.setFault(fault)
			time.AfterFunc(100*time.Millisecond, func() { n.store.setFault(nil) })
			n.mustRead(reader, 50, 1100*time.Millisecond)
		})
	}
}

func TestReadsFailQuicklyWhileTheStoreIsDownAndWorkOnceItIsBack(t *testing.T) {
	for _, fault := range []func(context.Context) error{stall, refuse} {
		withNode(t, hundredChunks, func(n *node, reader *layerdata.Layer) {
			n.store.setFault(fault)
			began := time.Now()
			n.mustFail(reader, 10, Unreachable, giveUpAfter+time.Second)
			if took := time.Since(began); took < giveUpAfter {
				t.Errorf("it gave up after %v", took)
			}
			n.mustFail(reader, 20, Unreachable, 2*timeoutWhileDown)
			n.mustFail(reader, 10, Unreachable, 2*timeoutWhileDown)
			n.store.setFault(nil)
			n.mustRead(reader, 10, 3*roundTrip)
		})
	}
}

func TestAStoreThatComesBackSlowIsNoticed(t *testing.T) {
	withNode(t, hundredChunks, func(n *node, reader *layerdata.Layer) {
		n.store.setFault(refuse)
		n.mustFail(reader, 10, Unreachable, giveUpAfter+time.Second)
		n.store.setFault(func(ctx context.Context) error {
			time.Sleep(2 * timeoutWhileDown)
			return ctx.Err()
		})
		n.mustFail(reader, 10, Unreachable, 2*timeoutWhileDown)
		time.Sleep(3 * timeoutWhileDown)
		n.mustRead(reader, 10, 3*timeoutWhileDown)
	})
}

func TestAMissingOrDamagedObjectFailsAtOnce(t *testing.T) {
	withNode(t, hundredChunks, func(n *node, reader *layerdata.Layer) {
		n.store.change(func() {
			for _, object := range n.store.objects {
				object[len(object)/2] ^= 1
			}
		})
		n.mustFail(reader, 10, Damaged, 10*roundTrip)
		n.store.change(func() { clear(n.store.objects) })
		n.mustFail(reader, 20, Missing, 10*roundTrip)
		must(t, os.Remove(filepath.Join(n.dir, testLayer+ListExtension)))
		n.mustFail(reader, 30, Damaged, 10*roundTrip)

		// The store gets the layer again, under new names, and the server answers the next doubt with the new list.
		n.mu.Lock()
		n.onDoubt = sync.OnceFunc(func() { n.upload(testLayer, hundredChunks) })
		n.mu.Unlock()
		n.mustRead(reader, 10, 10*roundTrip)
	})
}

func TestNothingIsFetchedBeyondTheProjectsShare(t *testing.T) {
	withNode(t, hundredChunks, func(n *node, reader *layerdata.Layer) {
		n.project.floor.Store(1 << 30)
		n.diskLeft.Store(1<<30 + guessMargin)
		n.project.prefetch([]Range{{Layer: testLayer, Length: int64(len(hundredChunks))}})
		time.Sleep(time.Second)
		if got := n.store.requests(); got != 0 {
			t.Errorf("the store got %d requests, though there is no room to prefetch", got)
		}
		n.mustRead(reader, 10, 2*roundTrip)
		n.diskLeft.Store(1 << 30)
		n.mustFail(reader, 20, NoSpace, 2*roomTimeout)
		time.AfterFunc(roomTimeout/2, func() { n.diskLeft.Store(1 << 40) })
		n.mustRead(reader, 20, roomTimeout)
	})
}

func TestWhatOneStartReadsIsPrefetchedForTheNext(t *testing.T) {
	start := []int{70, 10, 11, 40, 90}
	var reads []Range
	withNode(t, hundredChunks, func(n *node, reader *layerdata.Layer) {
		n.project.reporter.watch(testImage)
		for _, chunk := range start {
			n.mustRead(reader, chunk, 2*roundTrip)
		}
		time.Sleep(2 * reportDelay)
		n.mu.Lock()
		defer n.mu.Unlock()
		reads = n.reads
	})
	withNode(t, hundredChunks, func(n *node, reader *layerdata.Layer) {
		n.project.prefetch(reads)
		time.Sleep(roundTrip + time.Millisecond)
		for _, chunk := range start {
			n.mustRead(reader, chunk, 0)
		}
		if got := n.store.requests(); got != len(start) {
			t.Errorf("the store got %d requests", got)
		}
	})
}

func TestADemandGoesAheadOfPrefetching(t *testing.T) {
	withNode(t, hundredChunks, func(n *node, reader *layerdata.Layer) {
		n.project.prefetch([]Range{{Layer: testLayer, Length: int64(len(hundredChunks))}})
		n.mustRead(reader, 99, roundTrip+2*time.Millisecond)
	})
}

func TestAFIFOSpeaksOnlyForItsOwnProject(t *testing.T) {
	withNode(t, hundredChunks, func(n *node, reader *layerdata.Layer) {
		const foreign = "0b-layer"
		n.addLayer(foreign, hundredChunks[:chunkBytes])
		lines := []string{
			string(layerdata.Request{Layer: foreign, Length: block}.Line()),
			string(layerdata.Request{Layer: testScope + "unknown", Length: block}.Line()),
			string(layerdata.Request{Layer: testLayer, Offset: 1 << 40, Length: block}.Line()),
			"- " + testScope + "/../" + foreign + " 0 4096\n",
			strings.Repeat("long", 2000),
		}
		for _, line := range lines {
			_, err := reader.Content.Requests.WriteString(line)
			must(t, err)
		}
		time.Sleep(time.Second)
		if got := n.store.requests(); got != 0 {
			t.Errorf("the store got %d requests", got)
		}
		n.mustRead(reader, 10, 2*roundTrip)
	})
}

func TestAnIdleProjectHoldsNoLayerAndNoTimer(t *testing.T) {
	withNode(t, hundredChunks, func(n *node, reader *layerdata.Layer) {
		n.mustRead(reader, 0, 2*roundTrip)
		time.Sleep(3 * restInterval)
		layers := n.project.layers
		layers.mu.Lock()
		defer layers.mu.Unlock()
		if len(layers.byName) > 0 || layers.bytes != 0 || layers.isRestDue {
			t.Errorf("it has %d layers of %d bytes", len(layers.byName), layers.bytes)
		}
		run, err := reader.RunAt(0)
		must(t, err)
		states, err := reader.Content.States.Of(run.Address, block)
		must(t, err)
		if states[0] != layerdata.Synced {
			t.Errorf("the block's state is %d", states[0])
		}
	})
}

func TestFloodsNeitherStarveAnotherProjectNorGrow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var q *queue
		var done atomic.Int64
		victim := new(project)
		served := make(chan time.Time, 1)
		q = newQueue(func(j *job) {
			if j.project == victim {
				served <- time.Now()
			}
			time.Sleep(time.Second)
			done.Add(1)
			q.finish(j)
		})
		const hogs = 3
		for range hogs {
			hog := new(project)
			for offset := range int64(2 * maxWaiting[demand]) {
				q.add(hog, place{offset: offset}, demand, "")
			}
		}
		began := time.Now()
		q.add(victim, place{}, demand, "")
		if waited := (<-served).Sub(began); waited > time.Second {
			t.Errorf("the other project waited for %v", waited)
		}
		time.Sleep(time.Hour)
		synctest.Wait()
		if got := done.Load(); got > int64(hogs*maxWaiting[demand]+maxRunning+1) || len(q.lanes) > 0 {
			t.Errorf("%d jobs have run, and %d lanes are left", got, len(q.lanes))
		}
	})
}

func TestAFloodOfCostlyLinesGetsAPartOfTheTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		flood := &throttledReader{source: rand.NewChaCha8([32]byte{})}
		began := time.Now()
		const work = time.Minute
		for range work / time.Second * 10 {
			_, _ = flood.Read(make([]byte, 1))
			time.Sleep(time.Second / 10)
		}
		if took := time.Since(began); took < (timeShare-1)*work {
			t.Errorf("it has worked for %v of %v", work, took)
		}
	})
}

func TestTheLatestFailureOfEachImageIsKept(t *testing.T) {
	dir := t.TempDir()
	must(t, os.MkdirAll(layerdata.ContentDir(dir, testScope), 0o700))
	log := &failureLog{path: failuresPath(dir, testScope)}
	must(t, log.add(testImage, Failure{At: time.Unix(1, 0), Cause: Missing}))
	for second := range int64(2 * len(failureSlots{})) {
		must(t, log.add(testScope+"other.erofs", Failure{At: time.Unix(2+second, 0), Cause: NoSpace}))
	}
	for name, want := range map[string]Cause{testImage: Missing, testScope: NoSpace, testScope + "third.erofs": 0, "0b-": 0} {
		if failure, found := LastFailure(dir, name); failure.Cause != want || found != (want != 0) {
			t.Errorf("%s: got %+v, %v", name, failure, found)
		}
	}
}
