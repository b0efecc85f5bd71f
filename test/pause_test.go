package test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"ramet/internal/app/server"
	"ramet/internal/storage/snapshot"
	ramet "ramet/sdk/go"
)

// remember starts a process that holds a list in memory only. Its result adds to the list, and returns it.
func (b *box) remember() func(b *box, word string) string {
	b.run("mkfifo in out")
	b.start(ramet.Command{Line: `while :; do read -r word <in; list="$list$word"; echo "$list" >out; done`})
	return func(b *box, word string) string {
		b.t.Helper()
		return b.run("echo " + word + " >in; cat out")
	}
}

func (b *box) describe() *ramet.Sandbox {
	b.t.Helper()
	described, err := b.server.Get(bounded(b.t), b.sandbox.ID)
	must(b.t, err)
	return described
}

// restart kills the server and starts another. The old client is of no more use.
func (b *box) restart(between func()) {
	b.server.kill()
	between()
	b.server.startProcess()
	b.sandbox = b.server.Sandbox(b.sandbox.ID)
}

func TestEveryPauseKeepsEverything(t *testing.T) {
	s := startServerProcess(t)
	b := s.box(ramet.CreateOptions{Persistent: true, Name: "work"})
	add, want, bootID := b.remember(), "", b.run("cat /proc/sys/kernel/random/boot_id")
	for i := range 9 {
		want += itoa(i)
		equal(t, add(b, itoa(i)), want)
		equal(t, b.run("printf "+itoa(i)+" >>list; cat list"), want)
		switch i % 3 {
		case 0:
			b.pause()
		case 1:
			must(t, s.Sandbox("work").Close(bounded(t)))
		case 2:
			must(t, errorOf(b.sandbox.SetTTL(bounded(t), time.Millisecond)))
			eventually(t, "it pauses itself", func() bool { return b.describe().State == ramet.Paused })
			must(t, errorOf(b.sandbox.SetTTL(bounded(t), time.Hour)))
		}
		equal(t, processesOf(s.dataDir, "sandboxes/"+b.describe().MachineID), nil)
		if i == 4 {
			b.restart(func() {})
		}
	}
	equal(t, b.run("cat /proc/sys/kernel/random/boot_id"), bootID)
	eventually(t, "only the last pause is kept", func() bool { return len(glob(s.dataDir+"/snapshots/*")) == 1 })
	refused(t, errorOf(s.Create(bounded(t), ramet.CreateOptions{Name: "work"})), ramet.Conflict, "name")
	equal(t, s.script("/", "ramet pause work >/dev/null; ramet exec work cat list; ramet rm work; ramet create --name work | wc -c"), want+"25")
}

func TestPausedSandboxHasNoDeadlineAndResumeShortensNone(t *testing.T) {
	s := startServer(t)
	b := s.box(ramet.CreateOptions{TTL: time.Hour})
	resumed, err := b.sandbox.Resume(bounded(t), ramet.ResumeOptions{TTL: time.Second})
	must(t, err)
	equal(t, resumed.ExpiresAt, b.sandbox.ExpiresAt)
	b.pause()
	must(t, errorOf(b.sandbox.SetTTL(bounded(t), time.Millisecond)))
	time.Sleep(time.Duration(scaled(3, 60)) * time.Second)
	must(t, errorOf(b.sandbox.Resume(bounded(t), ramet.ResumeOptions{TTL: time.Hour})))
	before := time.Now().Unix()
	if clock, _ := strconv.ParseInt(b.run("date +%s"), 10, 64); clock < before-1 || clock > time.Now().Unix()+1 {
		t.Fatalf("the guest's clock says %d at %d", clock, before)
	}
}

func TestConcurrentCallsActOneAtATime(t *testing.T) {
	b := startServer(t).box(usual)
	var all sync.WaitGroup
	const writers, rounds = 3, 8
	repeat := func(call func(round int) error) {
		all.Go(func() {
			for round := range rounds {
				if err := call(round); err != nil {
					t.Error(err)
				}
			}
		})
	}
	repeat(func(int) error { return errorOf(b.sandbox.Pause(bounded(t), ramet.PauseOptions{})) })
	repeat(func(int) error { return errorOf(b.sandbox.Resume(bounded(t), ramet.ResumeOptions{})) })
	repeat(func(int) error { return errorOf(b.sandbox.Fork(bounded(t), ramet.ForkOptions{})) })
	for writer := range writers {
		repeat(func(round int) (err error) {
			// A pause cuts a request off, and its key keeps the next try from running twice.
			command := ramet.Command{Line: "echo >>count", IdempotencyKey: itoa(writer*rounds + round)}
			for range 2 * rounds {
				if _, err = b.sandbox.Exec(bounded(t), command); !ramet.Is(err, ramet.SandboxPaused) {
					break
				}
			}
			return err
		})
	}
	all.Wait()
	equal(t, b.run("wc -l <count"), itoa(writers*rounds))
}

func TestFilesOnly(t *testing.T) {
	const listing = `cd /; sudo find home opt etc/skel usr/games -printf '%p %y %m %u %l\n' -type f -printf '%s %n %T@\n' -exec cksum {} + | sort; ls usr/bin/yes 2>&1; true`
	s := startServer(t)
	for _, atPause := range []bool{true, false} {
		b := s.box(usual)
		b.run(`head -c 3M /dev/urandom >data; ln data hard; ln -s data soft; truncate -s 50M sparse; echo x >>sparse; mkfifo pipe; touch $'odd\xff' empty; chmod 4700 empty
			sudo sh -c 'rm /usr/bin/yes; rm -r /etc/skel; mkdir /etc/skel; echo new >/etc/skel/only; install -o nobody /dev/null /opt/theirs'; sleep 777 >/dev/null &`)
		want := b.run(listing)
		must(t, errorOf(b.sandbox.Pause(bounded(t), ramet.PauseOptions{FilesOnly: atPause})))
		must(t, errorOf(b.sandbox.Resume(bounded(t), ramet.ResumeOptions{FilesOnly: !atPause})))
		equal(t, b.run(listing), want)
		equal(t, b.run("pgrep -x sleep; hostname"), b.sandbox.ID)
		b.run("echo more >>data")
		b.pause()
		equal(t, b.run("tail -c 5 hard"), "more")
	}
}

func TestDamagedSnapshotIsRefusedAndHarmsNothing(t *testing.T) {
	s := startServer(t)
	b := s.box(usual)
	add := b.remember()
	add(b, "kept")
	b.run("echo data >file")
	b.pause()
	for _, name := range glob(s.dataDir + "/snapshots/*/*") {
		resume := func() error {
			return errorOf(b.sandbox.Resume(bounded(t), ramet.ResumeOptions{FilesOnly: filepath.Base(name) == "manifest"}))
		}
		must(t, os.Rename(name, name+".away"))
		refused(t, resume(), ramet.BadSnapshot, filepath.Base(name))
		must(t, os.WriteFile(name, []byte("short"), 0o600))
		refused(t, resume(), ramet.BadSnapshot, filepath.Base(name))
		must(t, os.Rename(name+".away", name))

		file, err := os.OpenFile(name, os.O_RDWR, 0)
		must(t, err)
		offset, err := file.Seek(0, unix.SEEK_DATA)
		must(t, err)
		flip := func() {
			var one [1]byte
			must(t, errorOf(file.ReadAt(one[:], offset+40)))
			must(t, errorOf(file.WriteAt([]byte{one[0] ^ 1}, offset+40)))
		}
		flip()
		refused(t, resume(), ramet.BadSnapshot, filepath.Base(name))
		flip()
		must(t, file.Close())
	}
	equal(t, add(b, "!"), "kept!")
}

func TestResumeStraightAfterPause(t *testing.T) {
	s := startServer(t, withSpares)
	var all sync.WaitGroup
	for range scaled(3, 10) {
		b := s.box(usual)
		all.Go(func() {
			for round := range scaled(5, 100) {
				_, pauseErr := b.sandbox.Pause(bounded(t), ramet.PauseOptions{})
				_, resumeErr := b.sandbox.Resume(bounded(t), ramet.ResumeOptions{})
				result, err := b.sandbox.Run(bounded(t), "echo >>rounds; wc -l <rounds")
				if err := errors.Join(pauseErr, resumeErr, err); err != nil || result.Stdout != itoa(round+1)+"\n" {
					t.Errorf("round %d: %+v, %v", round, result, err)
					return
				}
			}
		})
	}
	all.Wait()
}

func TestPauseThatDoesNotFitHarmsNobody(t *testing.T) {
	small := t.TempDir()
	must(t, unix.Mount("tmpfs", small, "tmpfs", 0, "size=2g,mode=0700"))
	t.Cleanup(func() { must(t, unix.Unmount(small, unix.MNT_DETACH)) })
	s := startServer(t, func(o *server.Options) { o.DataDir = filepath.Join(small, "data") })
	b, neighbour := s.box(usual), s.box(usual)
	neighbour.run("head -c 100M /dev/zero >file")
	b.run("tr '\\0' x </dev/zero | head -c 300M >/dev/shm/data")
	var disk unix.Statfs_t
	must(t, unix.Statfs(small, &disk))
	must(t, unix.Mount("", small, "", unix.MS_REMOUNT, "size="+itoa(int(disk.Blocks-disk.Bfree)*int(disk.Bsize)+340<<20)))
	refused(t, errorOf(b.sandbox.Pause(bounded(t), ramet.PauseOptions{})), ramet.NoSpace, "runs on")
	equal(t, []string{b.run("wc -c </dev/shm/data"), neighbour.run("wc -c <file")}, []string{itoa(300 << 20), itoa(100 << 20)})
}

func TestMemoryPressurePausesAPersistentSandbox(t *testing.T) {
	s := startServer(t, func(o *server.Options) { o.Limits.MemoryMiB = byBackEnd(400, 700) })
	b, small := s.box(ramet.CreateOptions{Persistent: true}), s.box(usual)
	b.run("echo kept >file")
	b.start(ramet.Command{Line: `python3 -c 'import time; x = b"x" * (` + itoa(byBackEnd(420, 800)) + ` << 20); time.sleep(1000)'`})
	eventually(t, "it is paused", func() bool { return b.describe().State == ramet.Paused })
	contains(t, b.describe().Notice, "short of memory")
	equal(t, small.run("echo fine"), "fine")
	must(t, errorOf(b.sandbox.Pause(bounded(t), ramet.PauseOptions{FilesOnly: true})))
	equal(t, b.run("cat file; pgrep -c python3; true"), "kept\n0")
}

func TestFailedPauseLeavesTheSandboxRunning(t *testing.T) {
	small := t.TempDir()
	must(t, unix.Mount("tmpfs", small, "tmpfs", 0, "size=2g,mode=0700"))
	t.Cleanup(func() { must(t, unix.Unmount(small, unix.MNT_DETACH)) })
	b := startServer(t, func(o *server.Options) { o.DataDir = filepath.Join(small, "data") }).box(usual)
	shelf := filepath.Join(small, "data", "snapshots")
	must(t, unix.Mount("tmpfs", shelf, "tmpfs", 0, "size=4k"))
	add, want := b.remember(), ""
	for _, size := range []string{"4k", "1m", "8m", "20m"} {
		must(t, unix.Mount("", shelf, "", unix.MS_REMOUNT, "size="+size))
		want += "x"
		equal(t, add(b, "x"), want)
		b.run("head -c 20M /dev/urandom >/dev/shm/data")
		refused(t, errorOf(b.sandbox.Pause(bounded(t), ramet.PauseOptions{})), ramet.NoSpace, "runs on")
		equal(t, glob(shelf+"/*"), nil)
	}
	must(t, unix.Mount("", shelf, "", unix.MS_REMOUNT, "size=200m"))
	b.pause()
	equal(t, add(b, "x"), want+"x")
}

// rewriteDescription edits a snapshot's description, and keeps its checksum right.
func rewriteDescription(t *testing.T, name string, edit func(string) string) {
	encoded, err := os.ReadFile(name)
	must(t, err)
	var envelope struct{ Content json.RawMessage }
	must(t, json.Unmarshal(encoded, &envelope))
	content := edit(string(envelope.Content))
	sum := crc32.Checksum([]byte(content), crc32.MakeTable(crc32.Castagnoli))
	must(t, os.WriteFile(name, fmt.Appendf(nil, `{"version":1,"crc32c":%d,"content":%s}`, sum, content), 0o600))
}

func TestStateOfAnotherBuildIsRefused(t *testing.T) {
	s := startServer(t)
	b := s.box(usual)
	b.pause()
	dir := glob(s.dataDir + "/snapshots/*")[0]
	var machine json.RawMessage
	shelf, err := snapshot.Open(filepath.Dir(dir))
	must(t, err)
	must(t, errorOf(shelf.Get(filepath.Base(dir), &machine)))
	state, err := os.ReadFile(dir + "/state")
	must(t, err)
	must(t, os.WriteFile(dir+"/state", bytes.Replace(state, []byte(" state "), []byte(" state 0"), 1), 0o600))
	files := map[string]*os.File{}
	for _, name := range slices.DeleteFunc(glob(dir+"/*"), func(name string) bool { return filepath.Ext(name) == ".json" }) {
		files[filepath.Base(name)], err = os.Open(name)
		must(t, err)
		defer files[filepath.Base(name)].Close()
	}
	must(t, shelf.Remove(filepath.Base(dir)))
	must(t, shelf.Put(filepath.Base(dir), machine, files))
	equal(t, errorOf(b.sandbox.Resume(bounded(t), ramet.ResumeOptions{})) != nil, true)
	contains(t, s.log.String(), "the state was not saved by")
}

func TestSnapshotThatCannotRunHereResumesWithItsFiles(t *testing.T) {
	s := startServer(t)
	for field, added := range map[string]string{`"runtime":"`: "gone", `"cpu_features":[`: `"gone",`} {
		b := s.box(usual)
		b.run("echo data >file")
		b.pause()
		rewriteDescription(t, glob(s.dataDir + "/snapshots/*/snapshot.json")[0], func(text string) string { return strings.Replace(text, field, field+added, 1) })
		refused(t, errorOf(b.sandbox.Run(bounded(t), "true")), ramet.BadSnapshot, "gone")
		must(t, errorOf(b.sandbox.Resume(bounded(t), ramet.ResumeOptions{FilesOnly: true})))
		equal(t, b.run("cat file"), "data")
		b.remove()
		eventually(t, "its pause is collected", func() bool { return glob(s.dataDir+"/snapshots/*") == nil })
	}
}
