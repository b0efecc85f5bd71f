package volume

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"ramet/internal/storage/volume/calls"
)

// copied is a Sink that lets the guest go on before each thing that it takes.
type copied struct {
	meanwhile func()
	entries   map[string]Entry
	data      map[string][]byte
	last      string
}

func (c *copied) AddEntry(entry Entry) error {
	c.meanwhile()
	c.entries[entry.Name], c.last = entry, entry.Name
	c.data[entry.Name] = make([]byte, entry.Size)
	return nil
}

func (c *copied) AddData(data []byte, offset int64) error {
	c.meanwhile()
	copy(c.data[c.last][offset:], data)
	return nil
}

func (c *copied) describe() map[string]string {
	all := make(map[string]string)
	for name, entry := range c.entries {
		switch {
		case kindOf(entry.Attributes) != unix.S_IFREG:
			all[name] = entry.Target
		case entry.SameAs != "":
			all[name] = hashOf(c.data[entry.SameAs])
		default:
			all[name] = hashOf(c.data[name])
		}
	}
	return all
}

func hashOf(data []byte) string {
	return fmt.Sprintf("%d bytes, %x", len(data), crc32.ChecksumIEEE(data))
}

func describeTree(dir string) map[string]string {
	all := make(map[string]string)
	_ = filepath.WalkDir(dir, func(name string, entry fs.DirEntry, _ error) error { // What is missed shows as a difference.
		key := strings.TrimPrefix(name, filepath.Dir(dir)+"/")
		all[key], _ = os.Readlink(name)
		if entry.Type().IsRegular() {
			data, _ := os.ReadFile(name)
			all[key] = hashOf(data)
		}
		return nil
	})
	return all
}

// changeAtRandom has the guest make one call, on so few names that most succeed.
func (b bench) changeAtRandom(t *rapid.T) {
	names := rapid.SampledFrom([]string{"a", "b", "c", "d", "e", "d/a", "d/b", "d/e", "e/a", "e/d", "d/e/a", "e/d/a"})
	request := &calls.Request{Mount: writable.Key(), Path: names.Draw(t, "name")}
	now, _ := b.folder.stat(request.Path)
	request.File = now.FileID
	request.Op = rapid.SampledFrom([]calls.Op{calls.Create, calls.Write, calls.Write, calls.Append, calls.Change, calls.Rename, calls.Rename, calls.Link, calls.Remove, calls.Punch}).Draw(t, "op")
	place := rapid.SampledFrom([]int64{0, 5, savedBlock - 3, savedBlock, 3*savedBlock + 1, largeFile})
	switch request.Op {
	case calls.Create:
		request.Mode = rapid.SampledFrom([]uint32{unix.S_IFREG, unix.S_IFDIR}).Draw(t, "kind") | 0o700
	case calls.Change:
		request.Changes, request.Length = calls.SetLength, place.Draw(t, "length")
	case calls.Rename, calls.Link:
		request.Data = []byte(names.Draw(t, "to"))
	case calls.Punch:
		request.Offset = place.Draw(t, "offset")
		request.Length = place.Draw(t, "length")
	case calls.Remove:
		request.Mode = kindOf(now)
	default:
		request.Offset = place.Draw(t, "offset")
		request.Data = bytes.Repeat([]byte{rapid.Byte().Draw(t, "byte")}, rapid.SampledFrom([]int{1, 9, savedBlock}).Draw(t, "count"))
	}
	b.handle(request)
}

func TestCopyIsOfOneMomentWhateverIsChangedMeanwhile(outer *testing.T) {
	rapid.Check(outer, func(t *rapid.T) {
		b := newBench(outer)
		b.folder.SizeMiB = 64
		for _, name := range []string{"a", "b", "d/a", "d/e/a", "e/a"} {
			size := rapid.SampledFrom([]int{3, 2*savedBlock + 7, largeFile}).Draw(t, "size")
			if _, err := (Files{b.folder, true}).Write(name, nil, bytes.NewReader(bytes.Repeat([]byte(name), size/len(name)+1)[:size])); err != nil {
				t.Fatal(err)
			}
		}
		for range 10 {
			b.changeAtRandom(t)
		}
		want := describeTree(b.folder.path)
		got := &copied{entries: make(map[string]Entry), data: make(map[string][]byte), meanwhile: func() {
			for range rapid.IntRange(0, 8).Draw(t, "changes") {
				b.changeAtRandom(t)
			}
		}}
		if err := b.folder.copyTo(got); err != nil || !maps.Equal(got.describe(), want) {
			t.Fatalf("%v\ngot  %v\nwant %v", err, got.describe(), want)
		}
		for key := range b.pinned {
			b.unpin(key)
		}
		_ = os.RemoveAll(b.folder.path) // So does the end of the test.
	})
}

func TestHeldVolumeOutlastsItsDeleteAndAFullDiskFailsOnlyTheCopy(t *testing.T) {
	b := newBench(t)
	files := Files{b.folder, true}
	if _, err := files.Write("a", nil, strings.NewReader("old")); err != nil {
		t.Fatal(err)
	}
	held, _ := b.service.Hold(func() error { return nil })
	sink := &copied{entries: make(map[string]Entry), data: make(map[string][]byte)}
	sink.meanwhile = func() {
		b.folder.hostDiskLeft = func() int64 { return -1 }
		b.handle(&calls.Request{Mount: writable.Key(), Path: "a", Arguments: calls.Arguments{Op: calls.Write}, Data: []byte("new")})
	}
	if err := held.CopyTo(sink); err == nil || !strings.Contains(err.Error(), "no room") {
		t.Fatal("the copy has ended with", err)
	}
	sink.meanwhile = func() {}
	if b.folder.destroy() != nil || held.CopyTo(sink) != nil || string(sink.data["v/a"]) != "new" {
		t.Fatal("the copy has", sink.data)
	}
	err := held.Release()
	if _, gone := os.Stat(b.folder.path); err != nil || gone == nil {
		t.Fatal("the volume stays", err)
	}
}
