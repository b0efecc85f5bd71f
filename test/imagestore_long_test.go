//go:build soak

package test

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	ramet "ramet/sdk/go"
	"ramet/test/services"
)

func TestBackupOfImagesThatAreOnlyInTheStore(t *testing.T) {
	dir := t.TempDir()
	common := file("common", string(randomBytes(8<<20, 1)))
	var sum string
	t.Run("backup", func(t *testing.T) {
		w := newInternet(t)
		store := t.TempDir()
		flags := w.flags("--image-store", store)
		it := imageTest{t, startServerProcess(t, flags...), w.serveRegistry(), busybox(t)}
		s := it.s
		s.buildFrom("one", "FROM "+it.push("one", common, file("own", "1")))
		paused := it.box(ramet.CreateOptions{Name: "paused", Image: it.push("two", file("own", "2"), common)})
		sum = paused.run("md5sum common")
		paused.pause()
		must(t, errorOf(s.Pull(bounded(t), it.push("unneeded", file("large", string(randomBytes(8<<20, 2)))), ramet.PullOptions{})))
		s.stopNow()
		s.loseImages()
		s.startProcess(flags...)

		s.script(dir, "ramet backup whole")
		// The backup has stored none of the data on the disk.
		atMost(t, "the content on the disk", s.bytesOf("images/content"), 2<<20)

		// A backup that lacks some data is no backup.
		s.script(store, "find . -type f -size +100k -delete")
		contains(t, s.script(dir, "! ramet backup broken; ls broken || true"), "No such file")
		contains(t, s.log.String(), "could not be fetched")
	})
	if t.Failed() {
		return
	}
	s := newTestServer(t)
	s.script(dir, "ramet restore whole --data "+s.dataDir)
	between(t, "the restored content's MiB", s.bytesOf("images/content")>>20, 8, 12)
	s.startProcess()
	paused := &box{t: t, server: s, sandbox: s.Sandbox("paused")}
	equal(t, paused.run("cat own; md5sum common"), "2"+sum)
	s.buildFrom("first", "FROM template:one\nRUN touch empty")
	before := s.bytesOf("images/content")
	s.buildFrom("next", "FROM template:one\nRUN cp common copy")
	equal(t, s.box(ramet.CreateOptions{Template: "next"}).run("cat own; mv copy common; md5sum common"), "1"+sum)
	atMost(t, "what a copy adds to the restored content", s.bytesOf("images/content")-before, 1<<20)
}

func (s *testServer) bytesOf(path string) int64 {
	s.t.Helper()
	size, err := strconv.ParseInt(s.script(s.dataDir, "du -sB1 "+path+" | cut -f1"), 10, 64)
	must(s.t, err)
	return size
}

func TestExportOfASnapshotWhoseImageIsOnlyInTheStore(t *testing.T) {
	w := newInternet(t)
	flags := w.flags("--image-store", t.TempDir())
	it := imageTest{t, startServerProcess(t, flags...), w.serveRegistry(), busybox(t)}
	s := it.s
	b := it.box(ramet.CreateOptions{Image: it.push("app", file("own", "in the image"))})
	b.snapshot("kept")
	b.remove()
	evict := func() {
		s.stopNow()
		s.loseImages()
		s.startProcess(flags...)
	}
	evict()
	exported, err := s.ExportSnapshot(bounded(t), "kept", ramet.ExportOptions{})
	must(t, err)
	whole, err := io.ReadAll(exported)
	must(t, errors.Join(err, exported.Close()))
	bare := s.exportWith("kept", ramet.ExportOptions{})
	evict()
	must(t, errorOf(s.ImportSnapshot(bounded(t), "bare", bytes.NewReader(bare))))
	equal(t, s.box(ramet.CreateOptions{Snapshot: "bare"}).run("cat own"), "in the image")

	s.deleteSandboxes()
	s.stopNow()
	t.Run("without a store", func(t *testing.T) {
		other := startServerProcess(t)
		must(t, errorOf(other.ImportSnapshot(bounded(t), "whole", bytes.NewReader(whole))))
		equal(t, other.box(ramet.CreateOptions{Snapshot: "whole"}).run("cat own"), "in the image")
	})
	s.startProcess(flags...)
}

func TestTwoServersInOneImageStore(t *testing.T) {
	w := newInternet(t)
	store := t.TempDir()
	flags := w.flags("--image-store", store, "--image-store-grace", "1s")
	it := imageTest{t, startServerProcess(t, flags...), w.serveRegistry(), busybox(t)}
	keeper := it.s
	reference := it.push("app", file("own", "kept"))
	keeper.buildFrom("app", "FROM "+reference)
	kept := glob(store + "/*/??/*")

	keeper.stopNow()
	t.Run("second server", func(t *testing.T) {
		dropper := startServerProcess(t, flags...)
		must(t, errorOf(dropper.Pull(bounded(t), reference, ramet.PullOptions{})))
		equal(t, len(glob(store+"/*/??/*")) > len(kept), true)
		dropper.script("/", "ramet image rm "+reference)
		eventually(t, "the second server's objects are collected", func() bool { return len(glob(store+"/*/??/*")) == len(kept) })
	})
	equal(t, glob(store+"/*/??/*"), kept)

	// With all needed images on the disk, the server can go without the store, and can begin another.
	keeper.startProcess()
	keeper.stopNow()
	another := []string{"--image-store", t.TempDir()}
	keeper.startProcess(another...)
	keeper.awaitStored(1)
	keeper.stopNow()
	keeper.loseImages()
	keeper.startProcess(another...)
	b := keeper.box(ramet.CreateOptions{Template: "app"})
	equal(t, b.run("cat own"), "kept")
}

func TestImageStoreInS3(t *testing.T) {
	useS3Keys(t)
	w := newInternet(t)
	weed := services.S3(t, "127.0.0.1", services.Here)
	weed.Await()
	flags := w.flags("--image-store", "s3://sandboxes/images", "--image-store-endpoint", weed.URL)
	it := imageTest{t, startServerProcess(t, flags...), w.serveRegistry(), busybox(t)}
	s := it.s
	s.buildFrom("first", "FROM "+it.push("first", file("own", "1")))
	s.awaitStored(1)

	// The server starts and builds while the store hangs, and uploads afterwards.
	s.stopNow()
	weed.Signal(syscall.SIGSTOP)
	s.startProcess(append(flags, "--image-store-grace", "8s")...)
	s.buildFrom("second", "FROM template:first\nRUN echo 2 >>own")
	s.awaitStored(1)
	weed.Signal(syscall.SIGCONT)
	s.awaitStored(2)

	s.stopNow()
	s.loseImages()
	s.startProcess(flags...)
	equal(t, s.box(ramet.CreateOptions{Template: "second"}).run("cat own"), "12")
}

func TestSetAsideSnapshotKeepsItsImage(t *testing.T) {
	w := newInternet(t)
	it := imageTest{t, startServerProcess(t, w.flags()...), w.serveRegistry(), busybox(t)}
	s := it.s
	database := s.dataDir + "/ramet.db"
	s.stopNow()
	older := textOf(t, database)
	s.startProcess(w.flags()...)
	paused := it.box(ramet.CreateOptions{Image: it.push("app", file("own", "kept"))})
	paused.pause()
	s.stopNow()
	newer := textOf(t, database)

	// The older database names neither the pause nor its image, and other content takes every address that is free.
	must(t, os.WriteFile(database, []byte(older), 0o600))
	s.startProcess(w.flags("--image-mib", "1")...)
	for i := range 3 {
		must(t, errorOf(s.Pull(bounded(t), it.push("other", file("own", string(randomBytes(1<<20, byte(i))))), ramet.PullOptions{})))
	}
	s.stopNow()
	must(t, os.WriteFile(database, []byte(newer), 0o600))
	s.startProcess()
	equal(t, paused.run("cat own"), "kept")
}

func TestImagesOnlyInTheStoreWithoutRoot(t *testing.T) {
	onlyOnGVisor(t, "way to run without root")
	const uid = 54324
	program := installForAll(t)
	store := filepath.Dir(filepath.Dir(program)) + "/store"
	s := newTestServer(t)
	must(t, os.Mkdir(store, 0o700))
	must(t, errors.Join(os.Chown(store, uid, uid), os.Chown(s.dataDir, uid, uid)))
	s.env = []string{"HOME=/nonexistent", "XDG_CACHE_HOME="}
	s.user = &syscall.Credential{Uid: uid, Gid: uid}
	s.startBinary(program, "--no-limits", "--image-store", store)
	dir := t.TempDir()
	s.script(dir, "cp /bin/busybox .; printf 'FROM scratch\\nCOPY busybox /\\n' >Dockerfile; ramet template build own .")
	s.stopNow()
	s.loseImages()
	s.startBinary(program, "--no-limits", "--image-store", store)
	b := s.box(ramet.CreateOptions{Template: "own"})
	equal(t, b.exec(ramet.Command{Argv: []string{"/busybox", "echo", "fetched"}}).Stdout, "fetched\n")

	// Once the sandboxes are paused and the server has stopped, as for the package's removal, no process is left.
	s.stopNow()
	s.startBinary(program, "--no-limits", "--image-store", store, "--save-on-stop")
	s.stopNow()
	eventually(t, "its processes have ended", func() bool { return processesOfUser(uid) == nil })
	s.startBinary(program, "--no-limits", "--image-store", store)
}
