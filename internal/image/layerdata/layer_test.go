package layerdata

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// twoRuns puts a layer's first block after its other two.
var twoRuns = []Run{{Offset: 0, Length: BlockSize, Address: 5 * BlockSize}, {Offset: BlockSize, Length: 2 * BlockSize, Address: 0}}

type lazyLayer struct {
	Data
	filler *Filler
	fifo   int
}

func newLazyLayer(t *testing.T) lazyLayer {
	images := t.TempDir()
	dir := ContentDir(images, "p-a")
	must(t, os.MkdirAll(dir, 0o700))
	must(t, os.WriteFile(filepath.Join(dir, DataFile), make([]byte, 6*BlockSize), 0o600))
	must(t, os.WriteFile(filepath.Join(dir, StatesFile), nil, 0o600))
	must(t, unix.Mkfifo(filepath.Join(dir, RequestsFile), 0o600))
	encoded, err := EncodeMap("p-a", false, twoRuns, nil)
	must(t, err)
	path := filepath.Join(images, "p-a"+MapExtension)
	must(t, os.WriteFile(path, encoded, 0o600))

	var l lazyLayer
	l.Data, err = Open(StoredPath(filepath.Join(images, "p-a.data")))
	must(t, err)
	l.filler, err = OpenFiller(path)
	must(t, err)
	l.fifo, err = unix.Open(filepath.Join(dir, RequestsFile), unix.O_RDONLY|unix.O_NONBLOCK, 0)
	must(t, err)
	t.Cleanup(func() {
		l.filler.Close()
		must(t, errors.Join(l.Close(), unix.Close(l.fifo)))
	})
	return l
}

func (l lazyLayer) requests() []Request {
	buffer := make([]byte, 64<<10)
	n, _ := unix.Read(l.fifo, buffer)
	var all []Request
	for line := range strings.SplitSeq(string(buffer[:max(n, 0)]), "\n") {
		if request, isValid := ParseRequest(line); isValid {
			all = append(all, request)
		}
	}
	return all
}

// read returns once the read has ended or waits.
func (l lazyLayer) read(p []byte, offset int64) <-chan error {
	result := make(chan error, 1)
	go func() {
		_, err := l.ReadAt(p, offset)
		result <- err
	}()
	synctest.Wait()
	return result
}

func TestAReadWaitsForItsBlocksAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLazyLayer(t)
		got := make([]byte, 4)
		result := l.read(got, BlockSize-2)
		want := []Request{{Layer: "p-a", Offset: 0, Length: 2 * BlockSize}}
		if asked := l.requests(); !slices.Equal(asked, want) {
			t.Errorf("the requests are %v, want %v", asked, want)
		}
		time.Sleep(repeatInterval + maxPollInterval)
		if asked := l.requests(); !slices.Equal(asked, want) {
			t.Errorf("the repeated requests are %v, want %v", asked, want)
		}
		must(t, l.filler.Fill(0, bytes.Repeat([]byte("a"), BlockSize)))
		time.Sleep(time.Second)
		if len(result) > 0 {
			t.Fatal("the read has ended without its second block")
		}
		must(t, l.filler.FillZeros(BlockSize, BlockSize))
		must(t, <-result)
		if string(got) != "aa\x00\x00" {
			t.Errorf("got %q", got)
		}
	})
}

func TestOnlyFilledRangesArePresent(t *testing.T) {
	for filled := range 1 << 3 {
		l := newLazyLayer(t)
		layer := l.Data.(mappedData).Layer
		for block := range int64(3) {
			if filled&(1<<block) != 0 {
				must(t, l.filler.FillZeros(block*BlockSize, BlockSize))
			}
		}
		for _, blocks := range [][2]int64{{1, 2}, {1, 3}, {2, 3}, {0, 1}, {0, 2}, {1, 2}, {0, 3}, {2, 3}} {
			wanted := 1<<blocks[1] - 1<<blocks[0]
			got := layer.IsPresent(blocks[0]*BlockSize+1, (blocks[1]-blocks[0])*BlockSize-2)
			if got != (filled&wanted == wanted) {
				t.Errorf("with the blocks %03b filled, IsPresent of %03b is %v", filled, wanted, got)
			}
		}
	}
}

func TestAReporterTellsOfEachReadOnce(t *testing.T) {
	l := newLazyLayer(t)
	must(t, l.filler.FillZeros(0, 3*BlockSize))
	layer := l.Data.(mappedData).Layer
	layer.Reporter = NewReadReporter()
	for range 3 {
		_, err := layer.ReadAt(make([]byte, 1), BlockSize+1)
		must(t, err)
	}
	want := []Request{{Layer: "p-a", Offset: BlockSize, Length: BlockSize}}
	if got := l.requests(); !slices.Equal(got, want) {
		t.Errorf("the requests are %v, want %v", got, want)
	}
	reported := 1
	for i := range int64(2 * maxReportedReads) {
		layer.ReportRead(i*reportedPartBytes, 1)
		reported += len(l.requests())
	}
	if reported != maxReportedReads {
		t.Errorf("%d reads were reported, want %d", reported, maxReportedReads)
	}
}

func TestOnlyANewFailureFailsARead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLazyLayer(t)
		for range 300 {
			result := l.read(make([]byte, 1), 0)
			time.Sleep(time.Millisecond)
			if len(result) > 0 {
				t.Fatalf("an old failure has ended the read with %v", <-result)
			}
			must(t, l.filler.MarkFailed(0, BlockSize))
			if err := <-result; err != ErrNotFetched {
				t.Fatalf("got %v", err)
			}
		}
		result := l.read(make([]byte, 1), 0)
		must(t, l.filler.FillZeros(0, BlockSize))
		must(t, l.filler.MarkFailed(0, 3*BlockSize))
		must(t, <-result)
	})
}

func TestAReadThatNobodyAnswersFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLazyLayer(t)
		if err := <-l.read(make([]byte, 1), 0); !errors.Is(err, ErrNotFetched) {
			t.Errorf("a read returns %v", err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := l.Fetch(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a fetch returns %v", err)
		}
	})
}

func FuzzMap(f *testing.F) {
	encoded, err := EncodeMap("p-a", true, twoRuns, []Reference{{Sum: [32]byte{1}, Block: 5, Blocks: 1}})
	must(f, err)
	f.Add(encoded, int64(BlockSize))
	f.Add(encoded[:headerBytes+3], int64(-1))
	f.Fuzz(func(t *testing.T, encoded []byte, offset int64) {
		_, referencesErr := ParseReferences(encoded)
		layerMap, err := ReadMap(bytes.NewReader(encoded))
		if err != nil && referencesErr == nil {
			t.Fatal("the references of a damaged map were accepted")
		}
		if err != nil {
			return
		}
		run, err := layerMap.RunAt(offset)
		if err == nil && (offset < run.Offset || offset >= run.End()) {
			t.Errorf("the run at %d is %+v", offset, run)
		}
	})
}

func FuzzRequest(f *testing.F) {
	f.Add("p-1.erofs p-2 4096 8192")
	f.Add("- ../p-2 0 4096")
	f.Add("- p-2 0 0")
	f.Fuzz(func(t *testing.T, line string) {
		request, isValid := ParseRequest(line)
		if !isValid {
			return
		}
		if filepath.Base(request.Layer) != request.Layer || !filepath.IsLocal(request.Layer) || request.Length <= 0 || request.Offset < 0 {
			t.Errorf("%+v was accepted", request)
		}
		encoded := request.Line()
		again, _ := ParseRequest(strings.Trim(string(encoded), "\n"))
		if again != request || len(encoded) > MaxRequestLineBytes {
			t.Errorf("%+v comes back as %+v", request, again)
		}
	})
}
