package test

import (
	"database/sql"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	ramet "ramet/sdk/go"
)

// loseImages leaves a stopped server's disk as if all of the projects' images had been evicted.
func (s *testServer) loseImages() {
	s.t.Helper()
	for _, name := range append(glob(s.dataDir+"/images/*-*"), s.dataDir+"/images/content") {
		must(s.t, os.RemoveAll(name))
	}
}

// refusal starts a server that must not start, and returns what it says.
func (s *testServer) refusal(flags ...string) string {
	s.t.Helper()
	return s.script("/", "! timeout 100 ramet serve --listen 127.0.0.1:0 --data "+s.dataDir+" "+strings.Join(flags, " ")+" 2>&1")
}

// awaitStored waits until a single server's image store has as many images.
func (s *testServer) awaitStored(count int) {
	s.t.Helper()
	const query = `SELECT count(*) FROM image_store_manifests WHERE name LIKE '%-%.erofs'`
	eventually(s.t, "the image store has "+itoa(count)+" images", func() bool { return s.countRows(query) == count })
}

func TestImageStore(t *testing.T) {
	w := newInternet(t)
	ctx := bounded(t)
	store := filepath.Join(t.TempDir(), "store")
	it := imageTest{t, startServerProcess(t, w.flags()...), w.serveRegistry(), busybox(t)}
	s := it.s
	s.buildFrom("own", "FROM "+it.push("base", file("own", "a-plain-word"))+"\nRUN echo built >built")
	reference := it.push("paused", file("own", "paused"))
	paused := it.box(ramet.CreateOptions{Image: reference})
	paused.snapshot("kept")
	paused.pause()
	s.script("/", "ramet image rm "+reference)

	// The images from before the flag are uploaded, even one that only a snapshot names.
	s.stopNow()
	s.startProcess(w.flags("--image-store", store)...)
	s.awaitStored(3)
	equal(t, s.script(store, "cat */*/* | grep -c a-plain-word || true"), "0")
	s.stopNow()
	s.loseImages()

	// The server does not go on without a store that has the only copies, and follows one that has moved.
	contains(t, s.refusal(), "only in the image store "+store)
	contains(t, s.refusal("--image-store", t.TempDir()), "lacks its objects")
	must(t, os.Rename(store, store+"-moved"))
	store += "-moved"
	s.startProcess("--image-store", store, "--image-store-grace", "1s") // It cannot reach the registry.

	equal(t, s.box(ramet.CreateOptions{Snapshot: "kept"}).run("cat own"), "paused")
	equal(t, paused.run("cat own"), "paused")
	s.buildFrom("next", "FROM template:own\nRUN cat own built >both")
	equal(t, s.box(ramet.CreateOptions{Template: "next"}).run("cat both"), "a-plain-wordbuilt")
	s.awaitStored(4)
	must(t, s.DeleteSnapshot(ctx, "kept"))
}

func TestAnImageIsConvertedOnce(t *testing.T) {
	w := newInternet(t)
	store := filepath.Join(t.TempDir(), "store")
	flags := w.flags("--image-store", store)
	it := imageTest{T: t, s: startServerProcess(t, flags...), registry: w.serveRegistry()}
	push := func(tag string, contents ...string) string {
		var layers []v1.Layer
		for _, content := range contents {
			layers = append(layers, layerOf(t, tarOf(t, file(content, content))))
		}
		return it.registry.push("once:"+tag, imageOf(t, v1.Config{}, layers...))
	}
	blobsFor := func(reference string) int {
		w.saw("")
		must(t, errorOf(it.s.Pull(bounded(t), reference, ramet.PullOptions{})))
		return len(w.saw("/blobs/"))
	}
	for _, content := range []string{"a", "b", "c", "d"} {
		equal(t, blobsFor(push(content, content)), 2)
	}
	it.s.awaitStored(4)
	it.s.stopNow()
	it.s.loseImages()
	it.s.startProcess(flags...)

	// Only a reference that is new needs the blob of its configuration.
	equal(t, blobsFor(push("a", "a")), 0)
	equal(t, blobsFor(push("renamed", "b")), 1)
	equal(t, blobsFor(push("extended", "c", "new")), 2)

	// What is damaged in the store comes from the registry, also for an image that has been loading on demand.
	it.s.awaitStored(5)
	it.s.stopNow()
	it.s.loseImages()
	it.s.startProcess(flags...)
	must(t, errorOf(it.s.Pull(bounded(t), push("a", "a"), ramet.PullOptions{IfMissing: true})))
	equal(t, blobsFor(push("b", "b")), 0)
	it.s.script(store, "truncate -s 10 */??/*")
	equal(t, blobsFor(push("d", "d")), 2)
	equal(t, blobsFor(push("a", "a")), 2)
	equal(t, blobsFor(push("a", "a")), 0)
	equal(t, blobsFor(push("b", "b")), 0)

	// Those pulls have repaired the store, also the one that had its image on the disk.
	it.s.stopNow()
	it.s.loseImages()
	it.s.startProcess(flags...)
	for _, content := range []string{"a", "b", "d"} {
		equal(t, blobsFor(push(content, content)), 0)
	}
}

func (s *testServer) buildFrom(name, dockerfile string) {
	s.t.Helper()
	dir := s.t.TempDir()
	must(s.t, os.WriteFile(dir+"/Dockerfile", []byte(dockerfile+"\n"), 0o600))
	s.script(dir, "ramet template build "+name+" .")
}

func (s *testServer) countRows(query string) (count int) {
	s.t.Helper()
	db, err := sql.Open("sqlite", "file:"+s.dataDir+"/ramet.db?mode=ro&_pragma=busy_timeout(10000)")
	must(s.t, err)
	defer db.Close()
	must(s.t, db.QueryRow(query).Scan(&count))
	return count
}
