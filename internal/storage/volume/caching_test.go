package volume

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"ramet/internal/sandbox"
	"ramet/internal/storage/volume/cache"
	"ramet/internal/storage/volume/calls"
)

// failer is what testing.T and rapid.T have in common.
type failer interface {
	Helper()
	Fatal(args ...any)
	Fatalf(format string, args ...any)
	Cleanup(func())
}

func check(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// oneVolume is a Store with the volume that writable and readOnly name.
type oneVolume struct{ Store }

func (oneVolume) Volumes(context.Context) ([]Record, error) {
	return []Record{{ID: "v", Project: "p", Name: "v", SizeMiB: 1024}}, nil
}

// served is a service whose machines have real sockets.
type served struct {
	*Service
	files Files
}

func serve(t *testing.T, dir string) served {
	plenty := func() int64 { return 1 << 40 }
	config := Config{Dir: dir + "/volumes", Store: oneVolume{}, DiskLeft: func(string) int64 { return plenty() }, HostDiskLeft: plenty}
	s, err := Open(t.Context(), config)
	check(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return served{Service: s, files: Files{folder: s.folderByID("v"), unsynced: true}}
}

// put writes a file behind the service's back, which is only right before any guest has looked.
func (s served) put(t failer, name, data string) {
	name = s.pathOf("v") + "/" + name
	check(t, os.MkdirAll(path.Dir(name), 0o755))
	check(t, os.WriteFile(name, []byte(data), 0o644))
}

// cachingGuest uses a cache as a sentry does.
type cachingGuest struct {
	t     failer
	link  *calls.Caller
	cache *cache.Cache
	mount *cache.Mount
	// calls counts those that the cache has made.
	calls int
}

func (g *cachingGuest) UninterruptibleSleepStart()  { g.calls++ }
func (g *cachingGuest) UninterruptibleSleepFinish() {}

func (s served) connect(t failer, machine string) *cachingGuest {
	g := &cachingGuest{t: t, link: new(calls.Caller)}
	g.cache = cache.New(g.link)
	g.cache.Resize(1 << 30)
	g.mount = g.cache.Mount(writable.Key())
	s.reconnect(g, machine)
	return g
}

func (s served) reconnect(g *cachingGuest, machine string) {
	fd, err := s.Connect(machine, "p", []sandbox.Mount{writable})
	check(g.t, err)
	g.link.Connect(fd, false)
	g.t.Cleanup(func() { s.Disconnect(machine) })
}

// call goes to the server, past the cache.
func (g *cachingGuest) call(arguments calls.Arguments, name, data string) calls.Reply {
	request := &calls.Request{Arguments: arguments, Mount: writable.Key(), Path: name, Data: []byte(data)}
	return g.link.Call(request, make([]byte, 4096))
}

func (g *cachingGuest) lookUp(name string) (cache.File, unix.Errno) {
	parent := calls.Attributes{Mode: unix.S_IFDIR}
	return g.mount.Lookup(g, parentOf(name), &parent, path.Base(name))
}

func (g *cachingGuest) mustLookUp(name string) cache.File {
	g.t.Helper()
	file, errno := g.lookUp(name)
	if errno != 0 {
		g.t.Fatalf("%s: %v", name, errno)
	}
	return file
}

func (g *cachingGuest) read(name string, file cache.File) (data string, isKnown bool) {
	content, isKnown := g.mount.Read(g, &file, func() string { return name }, 0)
	return string(content), isKnown
}

// list leaves out . and ..
func (g *cachingGuest) list(dir string) (names []string, isKnown bool) {
	entries, isKnown := g.mount.List(g, dir, new(calls.Attributes), 0)
	for _, entry := range entries {
		if entry.Name != "." && entry.Name != ".." {
			names = append(names, entry.Name)
		}
	}
	return names, isKnown
}

// grep reads a tree in which each file has its own path, and counts the files.
func (g *cachingGuest) grep(dir string, arrange func([]string)) (files int) {
	names, _ := g.list(dir)
	arrange(names)
	for _, base := range names {
		name := path.Join(dir, base)
		file := g.mustLookUp(name)
		if kindOf(file.Attributes) == unix.S_IFDIR {
			files += g.grep(name, arrange)
			continue
		}
		claim := g.mustClaim(name, file)
		if data, _ := g.read(name, file); data != name {
			g.t.Fatalf("%s has %q", name, data)
		}
		g.mount.Release(claim)
		files++
	}
	return files
}

func (g *cachingGuest) mustClaim(name string, file cache.File) cache.Claim {
	g.t.Helper()
	claim, isOpen := g.mount.Claim(g, name, &file)
	if !isOpen {
		g.t.Fatalf("%s could not be claimed", name)
	}
	return claim
}

// callsOf counts the calls of some work, but for those that may have renewed the tables' lease.
func (g *cachingGuest) callsOf(work func()) int {
	start := time.Now()
	before := g.calls
	work()
	renewals := int(time.Since(start)/calls.TableLease) + 1
	return g.calls - before - renewals
}

func TestAWalkTakesFewCalls(t *testing.T) {
	const files = 500
	s := serve(t, t.TempDir())
	for i := range files {
		name := fmt.Sprintf("%d/%d/%d", i/50, i/5, i)
		s.put(t, name, name)
	}
	for order, arrange := range map[string]func([]string){"listed": func([]string) {}, "sorted": slices.Sort[[]string]} {
		g := s.connect(t, order)
		walk := func() {
			if found := g.grep("", arrange); found != files {
				t.Fatalf("%s: it has found %d files", order, found)
			}
		}
		if made := g.callsOf(walk); made > files/10 {
			t.Errorf("%s: the first walk has made %d calls", order, made)
		}
		if made := g.callsOf(walk); made > 0 {
			t.Errorf("%s: the second walk has made %d calls", order, made)
		}
		if g.cache.Empty() == 0 || g.cache.Empty() > 0 {
			t.Errorf("%s: the cache was not emptied", order)
		}
	}
}

func TestADirectoryLargerThanAReplyOrThanTheCache(t *testing.T) {
	const files = 1000
	s := serve(t, t.TempDir())
	s.put(t, "file", "")
	for i := range files {
		check(t, os.Link(s.pathOf("v")+"/file", fmt.Sprintf("%s/%0250d", s.pathOf("v"), i)))
	}
	g := s.connect(t, "m")
	names, _ := g.list("")
	slices.Sort(names)
	if distinct := len(slices.Compact(names)); distinct != files+1 || len(names) != distinct {
		t.Fatalf("it has listed %d names, of which %d differ", len(names), distinct)
	}
	g.cache.Resize(32 << 20)
	if _, isKnown := g.list(""); isKnown {
		t.Fatal("it has cached more than it has room for")
	}
	g.mustLookUp("file")
}

// modelNames have few enough parts that random changes meet.
var modelNames = []string{"a", "b", "d", "e", "d/a", "d/b", "d/e", "e/a", "d/e/a"}

// changeSomething makes one change, through a guest or the API. Most fail.
func changeSomething(t *rapid.T, s served, g *cachingGuest) {
	name := rapid.SampledFrom(modelNames).Draw(t, "name")
	other := rapid.SampledFrom(modelNames).Draw(t, "other")
	data := rapid.SampledFrom([]string{"one", "two", "three"}).Draw(t, "data")
	a, _ := s.files.folder.stat(name)
	send := func(arguments calls.Arguments, data string) func() {
		arguments.File = a.FileID
		return func() { g.call(arguments, name, data) }
	}
	changes := []func(){
		send(calls.Arguments{Op: calls.Create, Mode: unix.S_IFREG | 0o644}, ""),
		send(calls.Arguments{Op: calls.Create, Mode: unix.S_IFDIR | 0o755}, ""),
		send(calls.Arguments{Op: calls.Create, Mode: unix.S_IFLNK}, data),
		send(calls.Arguments{Op: calls.Write}, data),
		send(calls.Arguments{Op: calls.Append}, data),
		send(calls.Arguments{Op: calls.Grow, Length: 9}, ""),
		send(calls.Arguments{Op: calls.Change, Changes: calls.SetLength, Length: 2}, ""),
		send(calls.Arguments{Op: calls.Change, Changes: calls.SetMode, Mode: 0o700}, ""),
		send(calls.Arguments{Op: calls.Link}, other),
		send(calls.Arguments{Op: calls.Rename}, other),
		send(calls.Arguments{Op: calls.Remove, Mode: kindOf(a)}, ""),
		func() { _, _ = s.files.Write(name, nil, strings.NewReader(data)) },
		func() { _, _ = s.files.Move(name, other) },
		func() { _, _ = s.files.Change(name, nil, nil, new(uint32(0o750))) },
		func() { _ = s.files.Remove(name, true) },
		func() { _ = (&unpacker{Files: s.files}).setTime(name, time.Unix(int64(len(data)), 0)) },
	}
	changes[rapid.IntRange(0, len(changes)-1).Draw(t, "change")]()
	// A write pins its file, and a Close has no reply.
	g.call(calls.Arguments{Op: calls.Close, File: a.FileID}, name, "")
	g.call(calls.Arguments{Op: calls.Stat}, "", "")
}

// compare checks all that a guest has for a name against the host. held is what it has looked up earlier.
func (g *cachingGuest) compare(s served, name string, held cache.File) cache.File {
	want, wantErr := s.files.folder.stat(name)
	matches := func(file cache.File) bool {
		file.Accessed = want.Accessed // The reads of this test change it.
		return file.Attributes == want
	}
	if g.mount.IsCurrent(g, &held) && !matches(held) {
		g.t.Fatalf("%s is %+v, and %+v passes for current", name, want, held)
	}
	if g.mount.IsInPlace(g, &held) && (held.FileID != want.FileID || held.Mode != want.Mode) {
		g.t.Fatalf("%s is %+v, and %+v passes for being in place", name, want, held)
	}
	file, errno := g.lookUp(name)
	if (errno == 0) != (wantErr == nil) || !matches(file) {
		g.t.Fatalf("%s is %+v (%v), and was found as %+v (%v)", name, want, wantErr, file, errno)
	}
	switch hostPath := s.pathOf("v") + "/" + name; kindOf(want) {
	case unix.S_IFREG:
		wantData, _ := os.ReadFile(hostPath)
		if data, isKnown := g.read(name, file); !isKnown || data != string(wantData) {
			g.t.Fatalf("%s has %q, and was read as %q (%v)", name, wantData, data, isKnown)
		}
	case unix.S_IFDIR:
		dir, err := os.Open(hostPath)
		check(g.t, err)
		defer dir.Close()
		wantNames, _ := dir.Readdirnames(0)
		if names, isKnown := g.list(name); !isKnown || !slices.Equal(names, wantNames) {
			g.t.Fatalf("%s has %q, and was listed as %q (%v)", name, wantNames, names, isKnown)
		}
	}
	return file
}

// edit makes a Create or a Remove as a sentry does. meanwhile runs just before the call.
func (g *cachingGuest) edit(op calls.Op, mode uint32, name string, meanwhile func()) {
	edit := g.mount.BeginEdit(g, parentOf(name), path.Base(name))
	meanwhile()
	reply := g.call(calls.Arguments{Op: op, Mode: mode}, name, "")
	if reply.Errno != 0 {
		return
	}
	if op == calls.Create {
		edit.Created(g, reply.Attributes)
	} else {
		edit.Removed(g)
	}
}

func TestOwnEditsSpareLookUps(t *testing.T) {
	const files = 50
	s := serve(t, t.TempDir())
	g := s.connect(t, "m")
	each := func(want unix.Errno, op calls.Op) {
		for i := range files {
			name := fmt.Sprint("d/", i)
			if _, errno := g.lookUp(name); errno != want {
				t.Fatalf("%s: %v", name, errno)
			}
			g.edit(op, unix.S_IFREG, name, func() {})
		}
	}
	g.edit(calls.Create, unix.S_IFDIR, "d", func() {})
	if made := g.callsOf(func() { each(unix.ENOENT, calls.Create) }); made > 0 {
		t.Errorf("filling a new directory has taken %d look-ups", made)
	}
	g.list("d")
	if made := g.callsOf(func() { each(0, calls.Remove) }); made > 0 {
		t.Errorf("emptying a listed directory has taken %d look-ups", made)
	}
}

// editSomething has a guest make one edit, before or during which another may change something.
func editSomething(t *rapid.T, g *cachingGuest, changeByAnother func()) {
	op := rapid.SampledFrom([]calls.Op{calls.Create, calls.Remove}).Draw(t, "op")
	mode := rapid.SampledFrom([]uint32{unix.S_IFREG, unix.S_IFDIR}).Draw(t, "kind")
	name := rapid.SampledFrom(modelNames).Draw(t, "edited")
	meanwhile := func() {}
	switch rapid.SampledFrom([]string{"before", "during", "never"}).Draw(t, "another changes") {
	case "before":
		changeByAnother()
	case "during":
		meanwhile = changeByAnother
	}
	g.edit(op, mode, name, meanwhile)
}

func TestCachesShowEachChangeAtOnce(outer *testing.T) {
	s := serve(outer, outer.TempDir())
	writer := s.connect(outer, "writer")
	reader := s.connect(outer, "reader")
	held := make(map[string]cache.File)
	rapid.Check(outer, func(t *rapid.T) {
		writer.t = t
		reader.t = t
		for _, name := range []string{"a", "b", "d", "e"} {
			_ = s.files.Remove(name, true) // It may not be there.
		}
		for _, name := range []string{"a", "d/a", "d/e/a"} {
			_, err := s.files.Write(name, nil, strings.NewReader("first"))
			check(t, err)
		}
		for range 8 {
			editSomething(t, reader, func() { changeSomething(t, s, writer) })
			// Each name comes before its directory, whose listing would replace what the edit has left.
			for _, name := range slices.Backward(modelNames) {
				held[name] = reader.compare(s, name, held[name])
			}
			reader.list("")
		}
	})
}

func TestAClaimedFileOutlastsItsName(t *testing.T) {
	s := serve(t, t.TempDir())
	g := s.connect(t, "m")
	write := func(name, data string) error {
		_, err := s.files.Write(name, nil, strings.NewReader(data))
		return err
	}
	move := func(from, to string) error {
		_, err := s.files.Move(from, to)
		return err
	}
	for how, takeName := range map[string]func() error{
		"removed":           func() error { return s.files.Remove("d/f", false) },
		"replaced":          func() error { return write("d/f", "new") },
		"renamed":           func() error { return move("d/f", "d/g") },
		"directory renamed": func() error { return move("d", "e") },
	} {
		check(t, write("d/f", how))
		file := g.mustLookUp("d/f")
		claim := g.mustClaim("d/f", file)
		check(t, takeName())
		reply := g.call(calls.Arguments{Op: calls.Read, File: file.FileID, Length: 99}, "d/f", "")
		if string(reply.Data) != how || !g.mount.Release(claim) {
			t.Errorf("%s: it was not adopted: %+v", how, reply)
		}
		if _, isOpen := g.mount.Claim(g, "d/f", &file); isOpen {
			t.Errorf("%s: it could be claimed by its old name", how)
		}
		g.call(calls.Arguments{Op: calls.Close, File: file.FileID}, "d/f", "")
		_ = s.files.Remove("e", true) // It may not be there.
	}
}

// A replacement that fails leaves the link that was to keep the open file. Removing that link changes the file's ctime.
func TestTheEndOfAKeptLinkIsAChange(t *testing.T) {
	s := serve(t, t.TempDir())
	s.put(t, "f", "data")
	s.put(t, "d/a", "")
	g := s.connect(t, "m")
	claim := g.mustClaim("f", g.mustLookUp("f"))
	if _, err := s.files.Move("d", "f"); err == nil {
		t.Fatal("a directory has replaced a file")
	}
	kept := g.mustLookUp("f")
	g.mount.Release(claim)
	g.call(calls.Arguments{Op: calls.Close, File: kept.FileID}, "f", "")
	g.call(calls.Arguments{Op: calls.Stat}, "", "") // A Close has no reply.
	if g.mount.IsCurrent(g, &kept) {
		t.Error("its old attributes pass for current")
	}
	if now := g.mustLookUp("f"); !g.mount.IsCurrent(g, &now) {
		t.Error("it can no longer be cached")
	}
}

// Whichever of the two comes first, a file that is open must stay readable.
func TestClaimsRaceRemovals(t *testing.T) {
	s := serve(t, t.TempDir())
	g := s.connect(t, "m")
	for range 100 {
		_, err := s.files.Write("f", nil, strings.NewReader("data"))
		check(t, err)
		file := g.mustLookUp("f")
		var removing sync.WaitGroup
		removing.Go(func() { _ = s.files.Remove("f", false) })
		for isOpen := true; isOpen; {
			var claim cache.Claim
			claim, isOpen = g.mount.Claim(g, "f", &file)
			reply := g.call(calls.Arguments{Op: calls.Stat, File: file.FileID}, "f", "")
			if isOpen && reply.Errno != 0 {
				t.Fatal(unix.Errno(reply.Errno))
			}
			if g.mount.Release(claim) {
				g.call(calls.Arguments{Op: calls.Close, File: file.FileID}, "f", "")
			}
		}
		removing.Wait()
	}
	g.call(calls.Arguments{Op: calls.Stat}, "", "")
	if used := s.files.folder.status().UsedBytes; used != 0 {
		t.Fatalf("%d bytes are left", used)
	}
}

func TestAClaimWaitsForAnEarlierClose(t *testing.T) {
	s := serve(t, t.TempDir())
	s.put(t, "f", "data")
	g := s.connect(t, "m")
	file := g.mustLookUp("f")
	g.call(calls.Arguments{Op: calls.Close, File: file.FileID}, "f", "")
	if !g.link.HasUnconfirmedClose() {
		t.Fatal("the Close was not noted")
	}
	g.mustClaim("f", file)
	if g.link.HasUnconfirmedClose() {
		t.Fatal("the Close may still undo an adoption")
	}
}

func TestACacheEndsWithItsRightToTheVolume(t *testing.T) {
	for how, end := range map[string]func(served){
		"deleted":   func(s served) { check(t, s.files.folder.destroy()) },
		"migrated":  func(s served) { check(t, s.Drop("p")) },
		"stopped":   func(s served) { check(t, s.Close()) },
		"unmounted": func(s served) { unmountAndWait(t, s) },
	} {
		s := serve(t, t.TempDir())
		s.put(t, "f", "data")
		g := s.connect(t, "m")
		file := g.mustLookUp("f")
		if _, isKnown := g.read("f", file); !isKnown {
			t.Fatal("nothing was cached")
		}
		end(s)
		if _, isKnown := g.read("f", file); isKnown {
			t.Errorf("%s: the cache still answers", how)
		}
	}
}

func unmountAndWait(t *testing.T, s served) {
	_, err := s.Connect("m", "p", nil)
	check(t, err)
	time.Sleep(calls.TableLease)
}

// The first server withdraws nothing, as if it had crashed.
func TestANewServerOutwaitsTheTablesOfTheLast(t *testing.T) {
	dir := t.TempDir()
	first := serve(t, dir)
	first.put(t, "f", "old")
	g := first.connect(t, "m")
	file := g.mustLookUp("f")
	g.read("f", file)
	_, err := first.Connect("m", "p", nil) // From now on it renews no lease.
	check(t, err)

	second := serve(t, dir)
	_, err = second.files.Write("f", nil, strings.NewReader("new"))
	check(t, err)
	if data, isKnown := g.read("f", file); isKnown {
		t.Fatalf("it has read %q", data)
	}
	second.reconnect(g, "m")
	if data, _ := g.read("f", g.mustLookUp("f")); data != "new" || g.mount.IsCurrent(g, &file) {
		t.Fatalf("it has read %q", data)
	}
}

func TestAGuestCannotHarmTheTables(t *testing.T) {
	s := serve(t, t.TempDir())
	g := s.connect(t, "m")
	reply := g.call(calls.Arguments{Op: calls.Attach}, "", "")
	defer reply.CloseDescriptors()
	changes := reply.Descriptors[0]
	if _, err := unix.Pwrite(changes, []byte{1}, 0); err == nil {
		t.Error("it can write the change table")
	}
	if unix.Fallocate(changes, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, 4096) == nil {
		t.Error("it can clear the change table")
	}
	mapped, err := unix.Mmap(changes, 0, 4096, unix.PROT_READ, unix.MAP_SHARED)
	check(t, err)
	if unix.Mprotect(mapped, unix.PROT_WRITE) == nil {
		t.Error("it can make its mapping of the change table writable")
	}
	check(t, unix.Munmap(mapped))
	for _, fd := range reply.Descriptors {
		if unix.Ftruncate(fd, 0) == nil || unix.Ftruncate(fd, 1<<30) == nil {
			t.Error("it can resize a table")
		}
	}
	if again := g.call(calls.Arguments{Op: calls.Attach}, "", ""); len(again.Descriptors) > 0 {
		t.Error("it has got more descriptors")
	}
}

func TestTablesTakeOnlyAShareOfTheServersDescriptors(t *testing.T) {
	var usual unix.Rlimit
	check(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &usual))
	check(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 1024, Max: usual.Max}))
	t.Cleanup(func() { check(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &usual)) })
	s := serve(t, t.TempDir())
	s.put(t, "f", "data")
	s.attachments.Store(1024 / 8)
	g := s.connect(t, "m")
	if file := g.mustLookUp("f"); g.mount.IsCurrent(g, &file) {
		t.Fatal("the mount has got tables")
	}
}

func TestHostFoldersAreNotCached(t *testing.T) {
	b := newBench(t)
	b.folder.Host = true
	for _, op := range []calls.Op{calls.Attach, calls.ListMany, calls.ReadMany} {
		reply := b.handle(&calls.Request{Arguments: calls.Arguments{Op: op}, Mount: readOnly.Key()})
		if unix.Errno(reply.Errno) != unix.EOPNOTSUPP {
			t.Errorf("call %d: %+v", op, reply)
		}
	}
}

// FuzzOpenTable has a guest fill its table with anything, before names go.
func FuzzOpenTable(f *testing.F) {
	f.Add([]byte{1}, "d/a")
	f.Add(bytes.Repeat([]byte{0xfd}, 16<<10), "d/../../beside/a")
	f.Add([]byte{}, "d/out/a")
	f.Fuzz(func(t *testing.T, noise []byte, name string) {
		b := newBench(t)
		check(t, os.Mkdir(b.folder.path+"/d", 0o755))
		check(t, os.Symlink(b.beside, b.folder.path+"/d/out"))
		secret, err := b.folder.attributesAt(unix.AT_FDCWD, b.beside+"/a")
		check(t, err)
		reply := b.handle(&calls.Request{Arguments: calls.Arguments{Op: calls.Attach}, Mount: writable.Key()})
		defer reply.CloseDescriptors()
		opens, err := calls.MapOpenTable(reply.Descriptors[1])
		check(t, err)
		defer opens.Unmap()
		_, _ = unix.Pwrite(reply.Descriptors[1], noise, 0) // It may be too long.
		opens.Add(secret.FileID, name)
		requests := []*calls.Request{
			{Arguments: calls.Arguments{Op: calls.Rename}, Mount: writable.Key(), Path: "d", Data: []byte("e")},
			{Arguments: calls.Arguments{Op: calls.Read, File: secret.FileID, Length: 99}, Mount: writable.Key(), Path: "a"},
			nil,
		}
		b.run(t.Fatal, func() *calls.Request {
			next := requests[0]
			requests = requests[1:]
			return next
		})
	})
}
