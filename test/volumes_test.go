package test

import (
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"ramet/internal/app/server"
	ramet "ramet/sdk/go"
)

func (s *testServer) volume(name string, sizeMiB int) ramet.Files {
	s.t.Helper()
	must(s.t, errorOf(s.CreateVolume(bounded(s.t), name, sizeMiB)))
	return s.VolumeFiles(name)
}

func mounting(mounts ...ramet.Mount) ramet.CreateOptions { return ramet.CreateOptions{Mounts: mounts} }

// fails returns the complaint of a line that must not succeed.
func (b *box) fails(line string) string {
	b.t.Helper()
	result := b.exec(ramet.Command{Line: line})
	if result.ExitCode == 0 {
		b.t.Fatalf("%s has worked", line)
	}
	return result.Stderr
}

func read(t *testing.T, files ramet.Files, path string) string {
	t.Helper()
	data, err := files.Read(bounded(t), path)
	must(t, err)
	return string(data)
}

func TestVolumeIsShared(t *testing.T) {
	s := startServer(t)
	ctx, files := bounded(t), s.volume("shared", 8)
	shared := ramet.Mount{Volume: "shared", Path: "/mnt/v"}
	a, b, reader := s.box(mounting(shared)), s.box(mounting(shared)), s.box(mounting(ramet.Mount{Volume: "shared", Path: "/home/user/in", ReadOnly: true}))

	// Each sees at once what another has done, even to names that it has looked up.
	must(t, errorOf(files.Write(ctx, "d/e/f", []byte("one"))))
	equal(t, a.run("cat /mnt/v/d/e/f; echo -n two >/mnt/v/d/e/f"), "one")
	equal(t, []string{reader.run("cat in/d/e/f"), read(t, files, "/d/e/f")}, []string{"two", "two"})
	b.run("cd /mnt/v; mv d moved; mkdir d; echo three >d/e")
	equal(t, []string{a.run("cat /mnt/v/d/e"), reader.run("cat in/moved/e/f")}, []string{"three", "two"})
	contains(t, reader.fails("sudo touch in/x"), "Read-only")
	contains(t, reader.fails("sudo mount -o remount,rw in; sudo touch in/x"), "Read-only")

	const appends = `for i in $(seq 200); do echo $HOSTNAME >>/mnt/v/log; done`
	background := a.start(ramet.Command{Line: appends})
	b.run(appends)
	a.finish(background)
	equal(t, reader.run("sort in/log | uniq -c | awk '{print $1}'"), "200\n200")

	// Programs that map files, and lock them, work.
	equal(t, a.run(`cd /mnt/v; cp /bin/echo .; ./echo ran; git init -q repo; cd repo; seq 1000 >a; git add a; git -c user.name=a -c user.email=a@a.test commit -qm a; git fsck
		python3 -c 'import sqlite3; c = sqlite3.connect("db"); c.executescript("pragma journal_mode=wal; create table t(a); insert into t values(42)")'`), "ran")
	equal(t, b.run(`python3 -c 'import sqlite3; print(sqlite3.connect("/mnt/v/repo/db").execute("select a from t").fetchone()[0])'`), "42")

	// A file that is open counts until it is closed.
	a.run("rm -rf /mnt/v/*")
	contains(t, a.fails("cd /mnt/v; exec 3>held; head -c 6M /dev/zero >&3; rm held; head -c 3M /dev/zero >more"), "No space")
	a.await("head -c 7M /dev/zero >/mnt/v/more")
	refused(t, errorOf(files.Write(ctx, "more", make([]byte, 2<<20))), ramet.NoSpace, "full")
	contains(t, a.fails("truncate -s 1G /mnt/v/more"), "No space")
	grown, err := s.ResizeVolume(ctx, "shared", 16)
	equal(t, []any{grown.UsedBytes, err, a.run("df -m --output=size /mnt/v | tail -1 | xargs")}, []any{int64(7<<20 + 4096), nil, "16"})

	// A link is the guest's to follow, and never the server's.
	equal(t, a.run("cd /mnt/v; ln -s /etc out; cat out/hostname; touch x; chmod 4755 x; stat -c %a x"), a.sandbox.ID+"\n755")
	refused(t, errorOf(files.Read(ctx, "out/hostname")), ramet.InvalidArgument, "symbolic link")
	refused(t, errorOf(files.Write(ctx, "out/x", nil)), ramet.InvalidArgument, "symbolic link")
	refused(t, errorOf(files.Read(ctx, "../../api-key")), ramet.InvalidArgument, "..")
	refused(t, errorOf(s.tenant().VolumeFiles("shared").Stat(ctx, "/")), ramet.NotFound, "no volume")
	refused(t, errorOf(s.tenant().Create(ctx, mounting(shared))), ramet.NotFound, "no volume")
	for path, cause := range map[string]string{"mnt": "absolute", "/proc/x": "own system", "/mnt/v/inner": "another mount", "/etc/passwd": "/etc/passwd"} {
		refused(t, errorOf(s.Create(ctx, mounting(shared, ramet.Mount{Volume: "shared", Path: path}))), ramet.InvalidArgument, cause)
	}
	must(t, s.SetQuota(ctx, "default", ramet.Quota{VolumeMiB: 20}))
	refused(t, errorOf(s.CreateVolume(ctx, "other", 5)), ramet.LimitReached, "20 MiB")
	refused(t, errorOf(s.CreateVolume(ctx, "shared", 1)), ramet.Conflict, "already")

	equal(t, s.script(t.TempDir(), `set -e; mkdir -p src/sub; echo hi >src/sub/a; ln -s sub/a src/link
		ramet volume create cli --size-mib 1 >/dev/null; ramet cp src @cli:; ramet files mv @cli src there >/dev/null; ramet run -m cli:/c:ro -- cat /c/there/link
		ramet cp @cli:there back; diff -r src back; ramet files rm -r @cli there; ramet volume ls | grep cli; ramet volume rm cli`), "hi\ncli     1 MiB   0.0 MiB")
}

func TestVolumesStrandNoSandbox(t *testing.T) {
	s := startServerProcess(t)
	ctx, files := bounded(t), s.volume("work", 64)
	b := s.box(mounting(ramet.Mount{Volume: "work", Path: "/w"}))
	// One process has a file open, and another mapped, and one runs from the volume.
	b.run("mkfifo in out; cp /bin/sleep /w; head -c 4096 /dev/zero >/w/mapped")
	b.start(ramet.Command{Line: "cd /w; exec ./sleep 1000"})
	b.start(ramet.Command{Line: `exec 3>>/w/log; while read -r word <in; do if echo -n $word >&3; then echo ok >out; else echo failed >out; fi; done`})
	mapper := b.start(ramet.Command{Line: `python3 -uc 'import mmap, time; f = open("/w/mapped", "r+b"); m = mmap.mmap(f.fileno(), 0)
m[:5] = b"dirty"; print("written"); time.sleep(1000)'`})
	b.awaitOutput(mapper, "written")
	say := func(b *box, word string) string { return b.run("echo " + word + " >in; cat out") }
	say(b, "a")
	b.pause()
	contains(t, read(t, files, "mapped"), "dirty")
	say(b, "b")
	child := b.fork(1)[0]
	say(child, "c")

	// Writes wait while no server runs.
	writer := b.start(ramet.Command{Line: "exec 3>/w/numbers; for i in $(seq 1500); do echo $i >&3; sleep 0; done"})
	b.await("test -s /w/numbers")
	must(t, s.stop())
	s.startProcess()
	s.kill()
	s.startProcess()
	say(b, "d")
	equal(t, []any{b.finish(writer).Stderr, b.run("seq 1500 | cmp - /w/numbers; cat /w/log")}, []any{"", "abcd"})

	// A save that waits for a call on the volume outlives its server.
	busy := b.start(ramet.Command{Line: `python3 -c 'import mmap; f = open("/w/big", "w+b"); f.truncate(32 << 20); m = mmap.mmap(f.fileno(), 0)
while True: m[::4096] = b"x" * 8192; open("/w/dirty", "w").close()'`})
	b.await("test -e /w/dirty")
	forking := s.shell("/", "timeout 1 ramet fork "+b.sandbox.ID)
	must(t, forking.Start())
	time.Sleep(40 * time.Millisecond)
	s.kill()
	_ = forking.Wait()
	s.startProcess()
	s.script("/", "ramet kill "+b.sandbox.ID+" "+busy)

	// What is made from a snapshot, or has lost its mount, reaches nothing, even through an open file.
	snapshot, err := b.sandbox.Snapshot(ctx, ramet.SnapshotOptions{})
	must(t, err)
	apart := s.box(ramet.CreateOptions{Snapshot: snapshot.ID})
	s.script("/", "ramet unmount "+child.sandbox.ID+" work")
	equal(t, []string{say(apart, "x"), apart.run("ls /w"), say(child, "x"), child.run("ls /w")}, []string{"failed", "", "failed", ""})
	s.script("/", "ramet mount "+child.sandbox.ID+" work:/again:ro")
	equal(t, []string{say(child, "x"), child.run("cat /again/log")}, []string{"failed", "abcd"})

	// A file is replaced, and then the volume, while the sandbox is paused.
	b.pause()
	must(t, errorOf(files.Write(ctx, "log", []byte("new"))))
	must(t, files.Remove(ctx, "sleep", false))
	equal(t, []string{say(b, "x"), b.run("cat /w/log")}, []string{"failed", "new"})
	b.pause()
	refused(t, s.DeleteVolume(ctx, "work", false), ramet.Conflict, b.sandbox.ID)
	must(t, s.DeleteVolume(ctx, "work", true))
	s.volume("work", 1)
	s.script("/", "ramet mount "+b.sandbox.ID+" work:/other; ramet unmount "+b.sandbox.ID+" /other")
	contains(t, b.fails("echo lost >/w/file"), "Stale")
	s.script("/", "ramet unmount "+b.sandbox.ID+" /w")
	b.pause()
	must(t, errorOf(b.sandbox.SetMounts(ctx, ramet.Mount{Volume: "work", Path: "/w"})))
	b.run("echo kept >/w/file")
	must(t, errorOf(b.sandbox.Pause(ctx, ramet.PauseOptions{FilesOnly: true})))
	equal(t, b.run("cat /w/*"), "kept")
}

func TestHostFolders(t *testing.T) {
	dir := t.TempDir()
	must(t, os.Chmod(dir, 0o755))
	must(t, os.WriteFile(dir+"/data", []byte("of the host"), 0o666))
	must(t, os.WriteFile(dir+"/../beside", []byte("not to be seen"), 0o666))
	must(t, os.Symlink(dir+"/../beside", dir+"/link"))
	must(t, unix.Mkfifo(dir+"/pipe", 0o666))
	must(t, unix.Mknod(dir+"/null", unix.S_IFCHR|0o666, int(unix.Mkdev(1, 3))))
	s := startServer(t, func(o *server.Options) { o.HostFolders = []string{"all=" + dir, "tenant/theirs=" + dir} })
	b := s.box(mounting(ramet.Mount{Volume: "all", Path: "/h"}))
	equal(t, []any{b.run("cat /h/data"), b.sandbox.Mounts[0].ReadOnly}, []any{"of the host", true})
	for _, line := range []string{"sudo rm /h/data", "sudo tee /h/data </dev/null", "cat /h/link", "cat /h/../beside", "timeout 9 cat /h/pipe", "cat /h/null"} {
		if complaint := b.fails(line); strings.TrimSpace(complaint) == "" {
			t.Errorf("%s has hung", line)
		}
	}
	ctx := bounded(t)
	refused(t, errorOf(s.VolumeFiles("all").Write(ctx, "x", nil)), ramet.PermissionDenied, "host's")
	refused(t, s.DeleteVolume(ctx, "all", true), ramet.PermissionDenied, "host's")
	refused(t, errorOf(s.VolumeFiles("all").Read(ctx, "pipe")), ramet.InvalidArgument, "pipe")
	refused(t, errorOf(s.GetVolume(ctx, "theirs")), ramet.NotFound, "theirs")
	equal(t, read(t, s.tenant().VolumeFiles("theirs"), "data"), "of the host")
}
