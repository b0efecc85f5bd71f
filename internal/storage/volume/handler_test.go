package volume

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"ramet/internal/sandbox"
	"ramet/internal/storage/volume/calls"
)

// bench is a volume of 1 MiB with a link to the directory beside it, and a guest that may say anything.
type bench struct {
	*session
	folder *folder
	beside string
}

var writable, readOnly = sandbox.Mount{VolumeID: "v"}, sandbox.Mount{VolumeID: "v", ReadOnly: true}

func newBench(t *testing.T) bench {
	dir := t.TempDir()
	s := &Service{config: Config{DiskLeft: func(string) int64 { return 1 << 30 }, HostDiskLeft: func() int64 { return 1 << 30 }}, folders: make(map[string]*folder)}
	s.pinsLeft.Store(3)
	s.opened, _ = loadOpenFiles(t.TempDir())
	s.leases, _ = loadLeases(t.TempDir())
	s.add(Record{ID: "v", Project: "p", SizeMiB: 1}, dir+"/v")
	for _, err := range []error{os.Mkdir(dir+"/v", 0o777), os.Mkdir(dir+"/beside", 0o700), os.WriteFile(dir+"/beside/a", []byte("secret"), 0o600), os.Symlink(dir+"/beside", dir+"/v/out")} {
		if err != nil {
			t.Fatal(err)
		}
	}
	return bench{&session{service: s, machine: "m", project: "p", mounts: []sandbox.Mount{writable, readOnly}, pinned: make(map[pinKey]*os.File)}, s.folders["v"], dir + "/beside"}
}

func (b bench) outside() (all []calls.Attributes) {
	names, _ := filepath.Glob(filepath.Dir(b.beside) + "/[^v]*")
	for _, name := range append(names, b.beside+"/a") {
		a, _ := b.folder.attributesAt(unix.AT_FDCWD, name)
		all = append(all, a)
	}
	return all
}

func (b bench) recount(fail func(...any)) {
	counted := b.folder.status().UsedBytes
	b.folder.used = -1
	if b.folder.status().UsedBytes != counted {
		fail("it has counted ", counted, ", and holds ", b.folder.used)
	}
}

// run checks what must hold whatever a guest asks.
func (b bench) run(fail func(...any), next func() *calls.Request) {
	before := b.outside()
	for request := next(); request != nil; request = next() {
		used := b.folder.status().UsedBytes
		reply := b.handle(request)
		reply.CloseDescriptors()
		if len(reply.Data) > calls.MaxData {
			fail("the reply is too large: ", request)
		}
		if bytes.Contains(reply.Data, []byte("secret")) && (request.Op == calls.Read || request.Op == calls.ReadMany) {
			fail("it has read outside: ", request)
		} else if now := b.folder.status().UsedBytes; now > 1<<20 || (request.Mount == readOnly.Key() && request.Op != calls.Close && now != used) {
			fail("it holds ", now, " after ", request)
		}
	}
	b.stopListening()
	for _, a := range b.attachments {
		b.detach(a)
	}
	if b.folder.shared.changes != nil || b.service.attachments.Load() != 0 {
		fail("tables are left")
	}
	for key := range b.pinned {
		b.unpin(key)
	}
	b.recount(fail) // as the next server would
	b.service.releaseAll(b.machine, anyFile)
	b.recount(fail)
	kept, _ := os.ReadDir(b.service.opened.dir)
	if len(b.folder.pins) > 0 || b.service.pinsLeft.Load() != 3 || len(kept) > 0 {
		fail("pins or removed files are left")
	}
	for i, a := range b.outside() {
		if i >= len(before) || a != before[i] {
			fail("it has changed something outside")
		}
	}
	_ = b.folder.walk("", func(name string, a calls.Attributes) (bool, error) {
		if kindOf(a) != unix.S_IFDIR && (a.Mode&0o6000 != 0 || kindOf(a) == unix.S_IFCHR || kindOf(a) == unix.S_IFBLK) {
			fail(name, " has mode ", a.Mode)
		}
		return true, nil
	})
}

func TestAnyCallsStayInsideAndAreCounted(outer *testing.T) {
	rapid.Check(outer, func(t *rapid.T) {
		b, left := newBench(outer), 150
		names := rapid.SampledFrom([]string{"a", "b", "a", "b", "d", "d/a", "", "out", "out/a", "../beside/a", b.beside + "/a", "d/../../beside/b"})
		sizes := rapid.SampledFrom([]int64{0, 1, 4096, 5000, 300_000, 900_000, -1, 1<<63 - 1})
		ids := make(map[string]fileID)
		b.run(t.Fatal, func() *calls.Request {
			if left--; left < 0 {
				return nil
			}
			r := &calls.Request{Path: names.Draw(t, "path"), Data: []byte(names.Draw(t, "data")), Arguments: calls.Arguments{
				Op:      rapid.SampledFrom([]calls.Op{calls.Create, calls.Create, calls.Write, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27}).Draw(t, "op"),
				Mode:    rapid.SampledFrom([]uint32{unix.S_IFREG | 0o6777, 0, unix.S_IFDIR, unix.S_IFLNK, unix.S_IFCHR, unix.S_IFIFO, unix.RENAME_EXCHANGE}).Draw(t, "mode"),
				Changes: rapid.Uint32Max(63).Draw(t, "changes"), Offset: sizes.Draw(t, "offset"), Length: sizes.Draw(t, "length"), UID: 5,
			}}
			r.Mount = rapid.SampledFrom([]string{writable.Key(), writable.Key(), writable.Key(), readOnly.Key()}).Draw(t, "mount")
			if a, err := b.folder.stat(r.Path); err == nil && rapid.Bool().Draw(t, "looked up") {
				ids[r.Path] = a.FileID
			}
			r.File = ids[r.Path]
			if r.Op == calls.ListMany || r.Op == calls.ReadMany {
				r.Data = calls.Wanted{Path: string(r.Data), Number: r.Length}.Append(nil)
			}
			return r
		})
	})
}

func FuzzCalls(f *testing.F) {
	var seed []byte
	for op := calls.TestLock; op > 0; op-- {
		seed = (&calls.Request{Arguments: calls.Arguments{Op: op, Mode: unix.S_IFREG, Length: 9}, Mount: writable.Key(), Path: "a", Data: []byte("out/a")}).Append(seed)
	}
	f.Add(seed)
	for _, name := range []string{"", "out", "out/a", "../beside/a"} {
		seed = nil
		for op := calls.Attach; op <= calls.ReadMany; op++ {
			wanted := calls.Wanted{Path: name, Number: 9}.Append(nil)
			seed = (&calls.Request{Arguments: calls.Arguments{Op: op}, Mount: writable.Key(), Data: wanted}).Append(seed)
		}
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if bytes.Contains(data, []byte("secret")) {
			return
		}
		in := bytes.NewReader(data)
		newBench(t).run(t.Fatal, func() *calls.Request {
			if request := new(calls.Request); request.Read(in, new([]byte)) == nil {
				return request
			}
			return nil
		})
	})
}

func TestRenameKeepsNamesShortEnough(t *testing.T) {
	files, part := Files{folder: newBench(t).folder, unsynced: true}, strings.Repeat("x", 199)
	if _, err := files.MakeDir("a/"+strings.Repeat(part+"/", 19), nil); err != nil {
		t.Fatal(err)
	} else if _, err := files.Move("a", strings.Repeat("y", 255)); err == nil || !strings.Contains(err.Error(), "too long") {
		t.Fatal(err)
	} else if err := files.Remove("a", true); err != nil || files.folder.status().UsedBytes != blockSize {
		t.Fatal(err, files.folder.used)
	}
}

func TestHostFolderSettings(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"/data/volumes", "/other"} {
		if err := os.MkdirAll(dir+name, 0o700); err != nil {
			t.Fatal(err)
		}
	}
	for setting, want := range map[string]string{
		"a=/": "data directory", "a=" + dir: "data directory", "a=" + dir + "/data/volumes": "data directory", "a=other": "NAME=/PATH", dir: "NAME=/PATH",
		"a=" + dir + "/missing": "no such file", "p/a=" + dir + "/other": "",
	} {
		s := &Service{config: Config{Dir: dir + "/data/volumes"}, folders: make(map[string]*folder)}
		if err := s.addHostFolder(setting); (err == nil) != (want == "") || (err != nil && !strings.Contains(err.Error(), want)) {
			t.Errorf("%s: %v", setting, err)
		}
	}
}

func TestLargeDirectoriesCount(t *testing.T) {
	files := Files{folder: newBench(t).folder, unsynced: true}
	each := func(do func(name string) error) {
		for i := range 100 {
			if err := do(fmt.Sprintf("d/%0250d", i)); err != nil {
				t.Fatal(err)
			}
		}
	}
	each(func(name string) error { _, err := files.MakeDir(name, nil); return err })
	each(func(name string) error { return files.Remove(name, false) })
	counted := files.folder.status().UsedBytes
	d, _ := files.Stat("d")
	if files.folder.used = -1; files.folder.status().UsedBytes != counted || counted < d.Size {
		t.Fatal(counted, files.folder.used, d.Size)
	} else if err := files.Remove("d", true); err != nil || files.folder.status().UsedBytes != blockSize {
		t.Fatal(err, files.folder.used)
	}
}
