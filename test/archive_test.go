package test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	ramet "ramet/sdk/go"
	"ramet/test/services"
)

func (s *testServer) archiveStatus() ramet.ArchiveStatus {
	s.t.Helper()
	status, err := s.ArchiveStatus(bounded(s.t))
	must(s.t, err)
	return status
}

func (b *box) archive() {
	b.t.Helper()
	archived, err := b.sandbox.Archive(bounded(b.t))
	must(b.t, err)
	equal(b.t, archived.Archived, true)
}

func TestArchiveInADirectory(t *testing.T) {
	dir := t.TempDir()
	flags := []string{"--archive", dir, "--archive-after", "0"}
	s := startServerProcess(t, flags...)
	ctx, b := bounded(t), s.box(ramet.CreateOptions{History: &ramet.History{}})
	add, objects := b.remember(), func() []string { return glob(dir + "/*/*/*") }
	add(b, "a")
	sum := b.run("head -c 16M /dev/urandom >random; yes a-plain-word | head -c 32M >text; cat random text | md5sum")
	snapshot, err := b.sandbox.Snapshot(ctx, ramet.SnapshotOptions{Name: "kept"})
	must(t, err)
	child := b.fork(1)[0]
	child.run("cp random copy")

	// It leaves the disk, and is stored once, small and unreadable.
	b.archive()
	child.archive()
	s.script("/", "ramet archive snapshot kept")
	equal(t, s.script(s.dataDir, "find snapshots -type f ! -name snapshot.json"), "")
	between(t, "the archive's size", s.archiveStatus().SizeBytes>>20, 16, byBackEnd[int64](30, 80)) // A microVM has a kernel, and the files once more in its page cache.
	equal(t, s.script(dir, `cat */*/* | grep -c a-plain-word || true; cat */*/* | grep -caP '^\x28\xb5\x2f\xfd' || true`), "0\n0")

	// What is damaged or missing is named, and all is well once it is back.
	must(t, os.Rename(dir, dir+"-away"))
	refused(t, errorOf(b.sandbox.Resume(ctx, ramet.ResumeOptions{})), ramet.BadSnapshot, "lacks")
	must(t, os.Rename(dir+"-away", dir))
	flip := func() {
		for _, name := range objects() {
			data, err := os.ReadFile(name)
			must(t, err)
			data[len(data)/2] ^= 1
			must(t, os.WriteFile(name, data, 0o600))
		}
	}
	flip()
	refused(t, errorOf(b.sandbox.Resume(ctx, ramet.ResumeOptions{})), ramet.BadSnapshot, "damaged")
	flip()
	b.restart(func() {})
	refused(t, errorOf(b.sandbox.Resume(ctx, ramet.ResumeOptions{})), ramet.Conflict, "--archive")

	// After a rotation, neither the old key nor an old object is needed.
	s.kill()
	s.startProcess(append(flags, "--archive-grace", "0")...)
	oldObjects := objects()
	must(t, os.WriteFile(dir+"/drafts/"+filepath.Base(oldObjects[0])+"123", nil, 0o600)) // as a crash leaves one
	oldKey, _ := os.ReadFile(s.dataDir + "/archive-key")
	refused(t, errorOf(s.tenant().RotateArchiveKey(ctx)), ramet.PermissionDenied, "admin")
	s.script("/", "ramet archive rotate")
	eventually(t, "all is encrypted anew", func() bool {
		return s.archiveStatus().UnderOldKeys == 0 && glob(filepath.Dir(filepath.Dir(oldObjects[0]))+"/*/*") == nil
	})
	newKey, _ := os.ReadFile(s.dataDir + "/archive-key")
	equal(t, bytes.Contains(newKey, bytes.TrimSpace(oldKey)), false)
	own := strings.Repeat("the operator's own", 2)
	own = strings.ReplaceAll(own, " ", "-")
	restartWith := func(keys string) {
		s.kill()
		t.Setenv("RAMET_ARCHIVE_KEY", keys)
		s.startProcess(append(flags, "--archive-grace", "0")...)
	}
	restartWith(own)
	refused(t, errorOf(b.sandbox.Resume(ctx, ramet.ResumeOptions{})), ramet.Conflict, "key")
	restartWith(own + "," + string(newKey))
	restartWith(own)

	equal(t, []any{add(b, "b"), b.run("cat random text | md5sum"), b.describe().Archived}, []any{"ab", sum, false})
	equal(t, s.box(ramet.CreateOptions{Snapshot: snapshot.ID}).run("cat random text | md5sum"), sum)
	contains(t, s.script("/", "ramet diff "+child.sandbox.ID), "copy")
	must(t, errorOf(b.sandbox.Rewind(ctx, 0)))
	equal(t, b.run("ls"), "")
	must(t, b.sandbox.Delete(ctx))
	must(t, child.sandbox.Delete(ctx))
	eventually(t, "the archive is empty", func() bool {
		return objects() == nil && glob(dir+"/drafts/*") == nil && s.archiveStatus() == ramet.ArchiveStatus{}
	})
}

func useS3Keys(t *testing.T) {
	t.Setenv("AWS_ACCESS_KEY_ID", services.AccessKey)
	t.Setenv("AWS_SECRET_ACCESS_KEY", services.SecretKey)
}

func TestArchiveInS3(t *testing.T) {
	useS3Keys(t)
	weed := services.S3(t, "127.0.0.1", services.Here)
	weed.Await()
	flags := []string{"--archive", "s3://sandboxes/a/prefix", "--archive-endpoint", weed.URL, "--archive-after", "1s"}
	s := startServerProcess(t, flags...)
	ctx, b, running := bounded(t), s.box(usual), s.box(usual)
	add := b.remember()
	add(b, "a")
	sum := b.run("head -c 8M /dev/urandom >random; md5sum random")
	running.pause()
	running.run("true")
	stream, err := s.FollowEvents(ctx, ramet.EventFilter{Types: []string{"sandbox.archived"}})
	must(t, err)
	defer stream.Close()

	// The server dies while the store hangs.
	weed.Signal(syscall.SIGSTOP)
	b.pause()
	time.Sleep(2500 * time.Millisecond)
	equal(t, b.describe().Archived, false)
	s.kill()
	weed.Signal(syscall.SIGCONT)
	s.startProcess(flags...)
	event, err := stream.Next()
	equal(t, []any{event.Data.SandboxID, err, s.archiveStatus().Snapshots}, []any{b.sandbox.ID, nil, 1})

	s.kill()
	t.Setenv("AWS_SECRET_ACCESS_KEY", "wrong")
	s.startProcess(flags...)
	refused(t, errorOf(b.sandbox.Resume(ctx, ramet.ResumeOptions{})), ramet.Unavailable, "nothing is lost")
	s.kill()
	t.Setenv("AWS_SECRET_ACCESS_KEY", services.SecretKey)
	s.startProcess(flags...)
	equal(t, []string{add(b, "b"), b.run("md5sum random")}, []string{"ab", sum})
}
