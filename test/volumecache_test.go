package test

import (
	"testing"

	ramet "ramet/sdk/go"
)

// defineTree has a holder define tree(), which reads a whole directory.
const defineTree = `(tree := lambda p: {n: tree(p + "/" + n) for n in sorted(os.listdir(p))} if os.path.isdir(p) else open(p).read()) and None`

func TestCachedVolumeShowsWhatOthersDo(t *testing.T) {
	onlyOnGVisor(t, "the sentry's cache")
	s := startServerProcess(t)
	files := s.volume("work", 8)
	mount := mounting(ramet.Mount{Volume: "work", Path: "/w"})
	writer := s.box(mount)
	reader := s.box(mount).startHolder()
	reader.start(ramet.Command{Line: "while sleep 0.2; do :; done"}) // An idle sandbox empties its cache.
	reader.expect(defineTree, "None")
	for _, step := range []struct{ change, tree string }{
		{"mkdir d; printf 1 >d/a; ln d/a b", `{'b': '1', 'd': {'a': '1'}}`},
		{"printf 2 | dd of=b conv=notrunc", `{'b': '2', 'd': {'a': '2'}}`},
		{"printf 3 >d/c; rm b", `{'d': {'a': '2', 'c': '3'}}`},
		{"mv d e; mkdir d; printf 4 >d/a", `{'d': {'a': '4'}, 'e': {'a': '2', 'c': '3'}}`},
		{"chmod 0 e", `PermissionError(13, 'Permission denied')`},
		{"chmod 755 e; mv e/c d/a", `{'d': {'a': '3'}, 'e': {'a': '2'}}`},
	} {
		writer.run("cd /w; " + step.change)
		reader.expect(`tree("/w")`, step.tree)
	}

	// What the reader does to a directory itself hides nothing that the writer does to it.
	reader.run("cd /w; mkdir own; touch own/a own/b; rm own/a; ! test -e own/a && ! test -e own/c")
	writer.run("cd /w; touch own/a own/c; rm own/b")
	equal(t, reader.run("cd /w/own; touch d; stat -c %n a b c d 2>/dev/null; rm -r /w/own"), "a\nc\nd")

	// The reader opens these without a call. They stay the same files, whatever becomes of their names.
	reader.expect(`len(held := [os.open(name, os.O_RDONLY) for name in ("/w/d/a", "/w/e/a")])`, "2")
	const readHeld = `[os.pread(fd, 9, 0) for fd in held]`
	reader.expect(readHeld, `[b'3', b'2']`)
	writer.run("cd /w; printf x >>d/a; rm d/a; mv e f; printf y >>f/a")
	reader.expect(readHeld, `[b'3x', b'2y']`)
	reader.expect(`any(os.close(fd) for fd in held)`, "False")
	eventually(t, "the removed file is freed", func() bool { return len(glob(s.dataDir+"/removed/*")) == 0 })

	// The next server learns of a file that was opened under the last.
	reader.expect(`tree("/w")`, `{'d': {}, 'f': {'a': '2y'}}`)
	reader.expect(`len(held := [os.open("/w/f/a", os.O_RDONLY)])`, "1")
	s.kill()
	s.startProcess()
	reader.expect(readHeld, `[b'2y']`)
	must(t, errorOf(files.Write(bounded(t), "f/a", []byte("5"))))
	reader.expect(`tree("/w/f"), `+readHeld, `({'a': '5'}, [b'2y'])`)

	// A copy has no cache of its parent's, and takes the removed file along.
	child := reader.copiedTo(reader.fork(1)[0])
	writer.run("printf 6 >/w/f/a")
	for _, each := range []*holder{reader, child} {
		each.expect(`tree("/w/f"), `+readHeld, `({'a': '6'}, [b'2y'])`)
	}
}
