package test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"ramet/internal/storage/datadir"
	ramet "ramet/sdk/go"
)

// refusesToStart returns what the server says of a directory, which must stay as it is.
func (s *testServer) refusesToStart(dir string, flags ...string) string {
	s.t.Helper()
	const describe = `find . -mindepth 1 -printf '%p %y %s %T@\n' | sort`
	before := s.script(dir, describe)
	said := s.script(dir, "! timeout 100 ramet serve --data . "+strings.Join(flags, " ")+" --listen 127.0.0.1:0")
	equal(s.t, s.script(dir, describe), before)
	return said
}

// setAside returns the names of what is, by kind.
func (s *testServer) setAside() map[string][]string {
	s.t.Helper()
	var items []datadir.Item
	must(s.t, json.Unmarshal([]byte(s.script("/", "ramet set-aside ls --json --data "+s.dataDir)), &items))
	byKind := make(map[string][]string)
	for _, item := range items {
		byKind[item.Kind] = append(byKind[item.Kind], item.Name)
	}
	return byKind
}

func TestDataDirectoryKnowsItsDatabase(t *testing.T) {
	s, copies := startServerProcess(t), t.TempDir()
	ctx := bounded(t)
	t.Cleanup(func() { // After a failure, a sandbox may still be set aside.
		if t.Failed() && s.stop != nil {
			s.script(s.dataDir, "rm -rf set-aside; sleep 2")
		}
	})
	copyDatabase := func(name string) { s.script(copies, "mkdir "+name+"; cp "+s.dataDir+"/ramet.db* "+name) }
	useDatabase := func(name string) { s.script(s.dataDir, "rm -f ramet.db*; cp "+copies+"/"+name+"/* .") }

	// The older copy is taken in the middle of a run, and that run ends in a crash.
	known := s.box(usual)
	must(t, s.process.Process.Signal(syscall.SIGSTOP))
	copyDatabase("older")
	must(t, s.process.Process.Signal(syscall.SIGCONT))
	running := s.box(usual)
	add := running.remember()
	add(running, "a")
	must(t, errorOf(s.volume("v", 8).Write(ctx, "note", []byte("kept"))))
	running.snapshot("snapshot")
	paused := s.box(ramet.CreateOptions{Snapshot: "snapshot"})
	paused.pause()
	artifact := s.script("/", "ramet artifact save "+running.sandbox.ID+" /etc/hostname")
	s.kill()
	copyDatabase("newer")

	s.script(s.dataDir, "rm ramet.db*")
	contains(t, s.refusesToStart(s.dataDir), "ramet.db (in a fleet, its node.json) is missing")
	s.script(s.dataDir, "touch ramet.db; mv directory.json "+copies) // as the first release leaves it
	contains(t, s.refusesToStart(s.dataDir), "is missing or empty")
	s.script(s.dataDir, "mv "+copies+"/directory.json .")
	foreign := t.TempDir()
	s.script(foreign, "mkdir scratch; echo mine >scratch/notes.txt")
	contains(t, s.refusesToStart(foreign), `not a data directory of Ramet's, since it has "scratch"`)
	s.script(foreign, `touch lock; cp `+copies+`/newer/* .; python3 -c 'import sqlite3; sqlite3.connect("ramet.db").execute("pragma wal_checkpoint")'
		sed 's/"id":"/&other/' `+s.dataDir+`/directory.json >directory.json`)
	contains(t, s.refusesToStart(foreign), "database of another data directory")

	useDatabase("older")
	const halfMade = "/snapshots/sn00halfmadehalfmadehalf"
	must(t, os.Mkdir(s.dataDir+halfMade, 0o700))
	s.startProcess()
	contains(t, s.log.String(), "ramet set-aside")
	aside := s.setAside()
	equal(t, []any{len(aside), len(aside["volumes"]), len(aside["snapshots"]), aside["artifacts"], aside["machines"]},
		[]any{4, 1, 2, []string{artifact}, []string{running.sandbox.MachineID}})
	eventually(t, "the leftover is removed", func() bool { return glob(s.dataDir+halfMade) == nil })
	equal(t, known.run("echo fine"), "fine")
	must(t, errorOf(s.volume("later", 8).Write(ctx, "note", []byte("later"))))
	later := s.box(usual)
	s.stopNow()

	// Now that database is the current one. What a crash leaves is removed, and neither what is set aside nor someone's files.
	s.script(s.dataDir, `cp -r set-aside/*/snapshots/`+aside["snapshots"][0]+` snapshots/sn00leftoverleftoverleft; cp -r volumes/vo* volumes/voleftoverleftoverleftov
		echo x >artifacts/ar00leftoverleftoverleft; echo mine | tee scratch/notes.txt volumes/notes.txt`)
	s.startProcess()
	eventually(t, "the leftovers are removed", func() bool { return glob(s.dataDir+"/*/*leftover*") == nil })
	equal(t, s.script(s.dataDir, "cat scratch/notes.txt set-aside/*/volumes/notes.txt; rm scratch/notes.txt; ramet set-aside rm notes.txt --data ."), "mine\nmine")
	equal(t, s.setAside(), aside)
	s.stopNow()

	useDatabase("newer")
	s.startProcess()
	equal(t, []string{add(running, "b"), add(paused, "c"), add(s.box(ramet.CreateOptions{Snapshot: "snapshot"}), "d")}, []string{"ab", "ac", "ad"})
	equal(t, []string{read(t, s.VolumeFiles("v"), "note"), s.script("/", "ramet artifact get "+artifact+" -")}, []string{"kept", running.sandbox.ID})
	aside = s.setAside()
	equal(t, []any{len(aside), len(aside["volumes"]), aside["machines"]}, []any{2, 1, []string{later.sandbox.MachineID}})
	contains(t, s.script(s.dataDir, "! ramet set-aside rm ../volumes --data ."), "no batch or item")
	equal(t, s.script(s.dataDir, "cat set-aside/*/volumes/*/note; ramet set-aside rm $(ls set-aside) --data ."), "later")
	eventually(t, "the freed sandbox ends", func() bool { return !slices.Contains(machinesOf(s.dataDir), later.sandbox.MachineID) })
}

// An older database takes a snapshot for archived that was fetched since, and whose objects are gone.
func TestOlderDatabaseCostsTheArchiveNothing(t *testing.T) {
	archive, copies := t.TempDir(), t.TempDir()
	flags := []string{"--archive", archive, "--archive-grace", "0s", "--pool", "0"}
	s := startServerProcess(t, flags...)
	b := s.box(usual)
	b.run("echo kept >file")
	must(t, errorOf(b.sandbox.Snapshot(bounded(t), ramet.SnapshotOptions{Name: "snapshot", FilesOnly: true})))
	must(t, errorOf(s.ArchiveSnapshot(bounded(t), "snapshot")))
	must(t, b.sandbox.Delete(bounded(t)))
	s.stopNow()
	s.script(s.dataDir, "cp ramet.db "+copies)
	s.startProcess(flags...)
	b = s.box(ramet.CreateOptions{Snapshot: "snapshot"})
	must(t, errorOf(b.sandbox.Pause(bounded(t), ramet.PauseOptions{FilesOnly: true})))
	s.stopNow()
	s.script(s.dataDir, "cp "+copies+"/ramet.db .; find "+archive+" -type f -delete")
	s.startProcess(flags...)
	equal(t, s.box(ramet.CreateOptions{Snapshot: "snapshot"}).run("cat file"), "kept")

	// The pause is set aside, and might need any object.
	must(t, errorOf(s.ArchiveSnapshot(bounded(t), "snapshot")))
	objects := glob(archive + "/*/*/*")
	must(t, s.DeleteSnapshot(bounded(t), "snapshot"))
	time.Sleep(2500 * time.Millisecond) // two rounds of the collector
	equal(t, []any{len(objects) > 0, glob(archive + "/*/*/*")}, []any{true, objects})
	s.script(s.dataDir, "ramet set-aside rm $(ls set-aside) --data .")
	eventually(t, "the objects are collected", func() bool { return glob(archive+"/*/*/*") == nil })
}

func TestStartOnAFullDisk(t *testing.T) {
	small := t.TempDir()
	s, ctx := newTestServer(t), bounded(t)
	must(t, unix.Mount("tmpfs", small, "tmpfs", 0, "size=2g,mode=0700"))
	must(t, os.Mkdir(small+"/data", 0o700))
	must(t, unix.Mount(small+"/data", s.dataDir, "", unix.MS_BIND, ""))
	t.Cleanup(func() {
		s.shutDown()
		must(t, unix.Unmount(s.dataDir, unix.MNT_DETACH))
		must(t, unix.Unmount(small, unix.MNT_DETACH))
	})
	resize := func(freeBytes int) {
		var disk unix.Statfs_t
		must(t, unix.Statfs(small, &disk))
		must(t, unix.Mount("", small, "", unix.MS_REMOUNT, "size="+itoa(int(disk.Blocks-disk.Bfree)*int(disk.Bsize)+freeBytes)))
	}
	// fill is another program, which takes whatever is free.
	fill := func() { s.script(small, "! cat /dev/zero >>filler") }
	s.startProcess("--pool", "0")
	must(t, errorOf(s.volume("v", 8).Write(ctx, "note", []byte("kept"))))
	kept, doomed := s.box(usual), s.box(usual)
	kept.run("echo kept >file")
	doomed.snapshot("snapshot")
	artifact := s.script("/", "ramet artifact save "+doomed.sandbox.ID+" /etc/hostname")
	must(t, errorOf(kept.sandbox.Pause(ctx, ramet.PauseOptions{FilesOnly: true})))
	doomed.pause()
	s.stopNow()

	// It is also an upgrade: this build's runtime has yet to be unpacked.
	must(t, os.RemoveAll(filepath.Dir(glob(s.dataDir + "/runtimes/*/launcher")[0])))
	resize(1 << 20)
	fill()
	s.startUnready("--pool", "0")
	eventually(t, "it says why it is not ready", func() bool {
		err := s.Health(ctx)
		return err != nil && strings.Contains(err.Error(), "disk is full")
	})
	equal(t, []any{read(t, s.VolumeFiles("v"), "note"), kept.describe().State}, []any{"kept", ramet.Paused})
	for _, command := range []string{"artifact rm " + artifact, "snapshot rm snapshot", "rm " + doomed.sandbox.ID, "volume rm v"} {
		fill()
		s.script("/", "ramet "+command)
	}
	equal(t, s.script(s.dataDir, "ls artifacts volumes snapshots | grep -c '^[a-z0-9]\\{24\\}$'"), "1")

	resize(1 << 30)
	eventually(t, "it is ready", func() bool { return s.Health(ctx) == nil })
	equal(t, kept.run("cat file"), "kept")
}

// startUnready is startProcess for a server that has run before, and is not to become ready.
func (s *testServer) startUnready(flags ...string) {
	s.t.Helper()
	process := exec.Command(binary, append([]string{"serve", "--data", s.dataDir, "--listen", strings.TrimPrefix(s.url, "http://")}, flags...)...)
	process.Env, process.Stderr = append(os.Environ(), "RAMET_API_KEY="+adminKey), s.log
	must(s.t, process.Start())
	s.process, s.stop = process, func() error {
		_ = process.Process.Signal(syscall.SIGTERM)
		return process.Wait()
	}
}
