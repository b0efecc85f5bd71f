package test

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"testing"
	"testing/iotest"

	ramet "ramet/sdk/go"
)

func hashOf(t *testing.T, r io.Reader) string {
	t.Helper()
	sum := sha256.New()
	must(t, errorOf(io.Copy(sum, r)))
	return fmt.Sprintf("%x", sum.Sum(nil))
}

func checkRoundTrip(t *testing.T, b *box, size int64) {
	t.Helper()
	want := hashOf(t, randomStream(size, 3))
	file, err := b.files().Upload(bounded(t), "data", randomStream(size, 3), 0)
	must(t, err)
	equal(t, file.Size, size)
	equal(t, b.run("sha256sum <data"), want+"  -")
	content, err := b.files().Open(bounded(t), "data", 0)
	must(t, err)
	defer content.Close()
	equal(t, hashOf(t, content), want)
}

func TestFilesOfAnySize(t *testing.T) {
	inSandboxOnce(t, usual, func(t *testing.T, b *box) {
		for _, size := range []int64{0, 20 << 10, 129 << 10, 33 << 20} {
			checkRoundTrip(t, b, size)
		}
		rest, err := b.files().Open(bounded(t), "data", 33<<20-5)
		must(t, err)
		defer rest.Close()
		equal(t, hashOf(t, rest), hashOf(t, bytes.NewReader(randomBytes(33<<20, 3)[33<<20-5:])))
	})
}

func TestFileLargerThanMemory(t *testing.T) {
	checkRoundTrip(t, startServerProcess(t).box(ramet.CreateOptions{MemoryMiB: 512}), 1<<30)
}

func TestAbortedUploadChangesNothing(t *testing.T) {
	inSandbox(t, usual, func(t *testing.T, b *box) {
		b.run("mkdir d; echo old >d/f")
		cut := errors.New("cut")
		for _, name := range []string{"d/f", "d/new"} {
			_, err := b.files().Upload(bounded(t), name, io.MultiReader(randomStream(5<<20, 4), iotest.ErrReader(cut)), 0)
			equal(t, errors.Is(err, cut), true)
		}
		b.await(`[ "$(ls -A d)" = f ]`)
		equal(t, b.run("cat d/f"), "old")
	})
}

func TestNewFilesBelongToTheirUser(t *testing.T) {
	inSandbox(t, usual, func(t *testing.T, b *box) {
		ctx := bounded(t)
		must(t, errorOf(b.files().Write(ctx, "/home/user/x/y/f", []byte("1"))))
		equal(t, b.run("echo $(stat -c %U:%a /home x x/y x/y/f) && rm -r x"), "root:755 user:755 user:755 user:644")
		must(t, errorOf(b.files().As("root").Write(ctx, "/home/user/r/f", nil)))
		equal(t, b.run("echo $(stat -c %U . r r/f)"), "user root root")
		refused(t, errorOf(b.files().Write(ctx, "r/f", nil)), ramet.PermissionDenied, "r/f")
		refused(t, errorOf(b.files().Write(ctx, "/etc/new", nil)), ramet.PermissionDenied, "/etc/new")
		refused(t, errorOf(b.files().Read(ctx, "/etc/shadow")), ramet.PermissionDenied, "/etc/shadow")

		b.run("echo old >script; chmod 750 script; ln -s script link")
		must(t, errorOf(b.files().As("root").Write(ctx, "/home/user/link", []byte("new"))))
		equal(t, b.run("stat -c %U:%A script link; cat script"), "user:-rwxr-x---\nuser:lrwxrwxrwx\nnew")
		must(t, errorOf(b.files().As("root").Write(ctx, "/etc/hosts", []byte("127.0.0.9 mine.test\n"))))
		contains(t, b.run("getent hosts mine.test"), "127.0.0.9")
	})
}

func TestFileOperations(t *testing.T) {
	inSandbox(t, usual, func(t *testing.T, b *box) {
		ctx := bounded(t)
		const odd = "a b&c?d#e%20\n語"
		must(t, errorOf(b.files().MakeDir(ctx, "top/sub")))
		must(t, errorOf(b.files().Write(ctx, "~/top/sub/"+odd, []byte("12345"))))
		b.run("ln -s sub top/link; mkfifo top/pipe")
		list := func(path string, recursive bool) (names []string) {
			files, err := b.files().List(ctx, path, recursive)
			must(t, err)
			for _, f := range files {
				names = append(names, f.Path[len("/home/user/top/"):]+":"+f.Type+f.Target)
			}
			return names
		}
		equal(t, list("top", false), []string{"link:symlinksub", "pipe:other", "sub:directory"})
		equal(t, list("top", true)[3], "sub/"+odd+":file")
		equal(t, list("top/link", false), []string{"link/" + odd + ":file"})
		moved, err := b.files().Move(ctx, "top/sub/"+odd, "elsewhere/f")
		must(t, err)
		equal(t, []any{moved.Path, moved.Size, moved.Mode, moved.Owner}, []any{"/home/user/elsewhere/f", int64(5), "0644", "user"})

		refused(t, errorOf(b.files().Stat(ctx, "missing")), ramet.NotFound, "missing")
		refused(t, errorOf(b.files().Read(ctx, "top")), ramet.InvalidArgument, "directory")
		refused(t, errorOf(b.files().Read(ctx, "top/pipe")), ramet.InvalidArgument, "regular")
		refused(t, errorOf(b.files().Read(ctx, "/dev/zero")), ramet.InvalidArgument, "regular")
		refused(t, errorOf(b.files().Write(ctx, "top", nil)), ramet.InvalidArgument, "directory")
		refused(t, errorOf(b.files().List(ctx, "elsewhere/f", false)), ramet.InvalidArgument, "not a directory")
		refused(t, errorOf(b.files().Stat(ctx, "a\x00b")), ramet.InvalidArgument, "NUL")
		refused(t, b.files().Remove(ctx, "top", false), ramet.Conflict, "not empty")
		refused(t, b.files().As("root").Remove(ctx, "/", true), ramet.InvalidArgument, "root directory")
		must(t, b.files().Remove(ctx, "top", true))
		equal(t, b.run("ls"), "elsewhere")

		b.run("mkdir many; cd many; seq -f %0100g 5000 | xargs touch")
		files, err := b.files().List(ctx, "many", false)
		must(t, err)
		equal(t, len(files), 5000)
	})
}

func TestDirectoriesAsTar(t *testing.T) {
	inSandbox(t, usual, func(t *testing.T, b *box) {
		ctx := bounded(t)
		b.run(`mkdir -p a/empty a/ro; head -c 300000 /dev/urandom >a/ro/data; echo x >a/$'\xff'; chmod 555 a/ro; ln -s /etc/passwd a/link; install -m 700 /dev/null a/run`)
		packed, err := b.files().DownloadTar(ctx, "a")
		must(t, err)
		archive, err := io.ReadAll(packed)
		must(t, errors.Join(err, packed.Close()))
		must(t, errorOf(b.files().UploadTar(ctx, "b", bytes.NewReader(archive))))
		const manifest = `find . -mindepth 1 -printf '%p %y %m %u %l\n' | sort; sha256sum ro/data`
		equal(t, b.run("cd b; "+manifest), b.run("cd a; "+manifest))

		var escaping bytes.Buffer
		w := tar.NewWriter(&escaping)
		must(t, errors.Join(w.WriteHeader(&tar.Header{Name: "out", Typeflag: tar.TypeSymlink, Linkname: "/tmp"}), w.WriteHeader(&tar.Header{Name: "out/f"}), w.Close()))
		refused(t, errorOf(b.files().UploadTar(ctx, "c", &escaping)), ramet.InvalidArgument, "out of the directory")
		refused(t, errorOf(b.files().UploadTar(ctx, "c", bytes.NewReader(archive[:200_000]))), ramet.InvalidArgument, "not a whole")
		refused(t, errorOf(b.files().UploadTar(ctx, "c", randomStream(4<<20, 5))), ramet.InvalidArgument, "tar")
		equal(t, b.run("ls -A /tmp"), "")
	})
}

func TestWatch(t *testing.T) {
	inSandbox(t, usual, func(t *testing.T, b *box) {
		ctx := bounded(t)
		refused(t, errorOf(b.files().Watch(ctx, "w", true)), ramet.NotFound, "/home/user/w")
		b.run("mkdir w")
		watcher, err := b.files().Watch(ctx, "w", true)
		must(t, err)
		defer watcher.Close()
		b.between = nil // A watch is a stream, and belongs to this sandbox.
		expect := func(kind, path string) {
			t.Helper()
			for want := (ramet.FileEvent{Type: kind, Path: "/home/user/w" + path}); ; {
				event, err := watcher.Next()
				must(t, err)
				if event == want {
					return
				}
			}
		}
		b.run("mkdir -p w/a/b; touch w/a/b/f")
		expect("create", "/a/b/f")
		for _, step := range [][3]string{
			{"echo x >>w/a/b/f", "write", "/a/b/f"}, {"chmod 600 w/a/b/f", "chmod", "/a/b/f"}, {"mv w/a/b/f w/g", "rename", "/a/b/f"}, {"rm w/g", "remove", "/g"},
		} {
			b.run(step[0])
			expect(step[1], step[2])
		}
		must(t, errorOf(b.files().Write(ctx, "w/uploaded", nil)))
		expect("create", "/uploaded")
		b.run("rm -r w")
		expect("remove", "")
		equal(t, errorOf(watcher.Next()), io.EOF)
	})
}
