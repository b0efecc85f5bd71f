package test

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"ramet/internal/app/server"
	"ramet/internal/storage/snapshot"
	ramet "ramet/sdk/go"
)

func (b *box) snapshot(name string) ramet.Snapshot {
	b.t.Helper()
	snapshot, err := b.sandbox.Snapshot(bounded(b.t), ramet.SnapshotOptions{Name: name})
	must(b.t, err)
	return snapshot
}

func TestNamedSnapshots(t *testing.T) {
	s := startServerProcess(t)
	b := s.box(ramet.CreateOptions{MemoryMiB: 256, Env: map[string]string{"A": "1"}})
	add := b.remember()
	add(b, "a")
	b.run("echo one >file; sudo rm /usr/bin/yes /usr/bin/tac; sudo rm -r /etc/skel; sudo mkdir /etc/skel")
	b.snapshot("first")
	refused(t, errorOf(b.sandbox.Snapshot(bounded(t), ramet.SnapshotOptions{Name: "first"})), ramet.Conflict, "name")
	equal(t, add(b, "b"), "ab")
	b.run("echo two >file")
	b.pause()
	b.snapshot("second")
	b.restart(func() {})

	files, err := s.SnapshotFiles(bounded(t), "first")
	must(t, err)
	equal(t, slices.Contains(files, ramet.ChangedFile{Path: "/home/user/file", Type: "file", Size: 4, Mode: "0644"}), true)
	for _, name := range []string{"/usr/bin/yes", "/usr/bin/tac"} {
		equal(t, slices.ContainsFunc(files, func(f ramet.ChangedFile) bool { return f.Path == name && f.Type == "deleted" }), true)
	}
	equal(t, slices.Contains(files, ramet.ChangedFile{Path: "/etc/skel", Type: "directory", Mode: "0755", Opaque: true}), true)
	for _, target := range [][3]string{{"first", "ax", "one"}, {"second", "abx", "two"}, {"first", "ax", "one"}} {
		must(t, errorOf(b.sandbox.RollBack(bounded(t), target[0])))
		equal(t, []string{add(b, "x"), b.run("cat file; hostname")}, []string{target[1], target[2] + "\n" + b.sandbox.ID})
	}
	refused(t, errorOf(s.box(usual).sandbox.RollBack(bounded(t), "first")), ramet.Conflict, "limit of processes")

	made := s.box(ramet.CreateOptions{Snapshot: "second"})
	must(t, s.DeleteSnapshot(bounded(t), "second"))
	must(t, b.sandbox.Delete(bounded(t)))
	made.pause()
	equal(t, []any{add(made, "y"), made.run("cat file; echo $A"), made.sandbox.MemoryMiB}, []any{"aby", "two\n1", 256})
	refused(t, errorOf(s.Create(bounded(t), ramet.CreateOptions{Snapshot: "second"})), ramet.NotFound, "second")
	equal(t, s.script(t.TempDir(), `ramet snapshot export --without-image --with-memory first file && ramet snapshot import --name copy file >/dev/null &&
		ramet run --snapshot copy --files-only cat file && ramet snapshot rm copy && ramet snapshot ls | grep -c first`), "one\n1")

	// A page leads to the next even when its own snapshots are gone.
	made.snapshot("third")
	next := s.httpJSON(200, "GET", "/snapshots?limit=1", "")["next"].(string)
	must(t, s.DeleteSnapshot(bounded(t), "third"))
	contains(t, fmt.Sprint(s.httpJSON(200, "GET", "/snapshots?after="+next, "")), "name:first")
}

func (s *testServer) tenant() *ramet.Client {
	key := s.httpJSON(201, "POST", "/keys", `{"project":"tenant"}`)
	client := s.clientWith(key["secret"].(string))
	s.t.Cleanup(client.Close)
	return client
}

func TestExportAndImport(t *testing.T) {
	var export []byte
	var add func(*box, string) string
	t.Run("export", func(t *testing.T) {
		s := startServer(t)
		b := s.box(usual)
		add = b.remember()
		add(b, "a")
		b.run("echo data >file")
		data, err := s.ExportSnapshot(bounded(t), b.snapshot("").ID, ramet.ExportOptions{WithoutImage: true, WithMemory: true})
		must(t, err)
		defer data.Close()
		export, err = io.ReadAll(data)
		must(t, err)
	})
	s := startServer(t)
	flipped := slices.Clone(export)
	flipped[bytes.Index(flipped, []byte(byBackEnd("ramet sentry state", "ramet vmm state")))] ^= 1
	for _, bad := range [][]byte{nil, []byte("text"), export[:len(export)/2], flipped} {
		refused(t, errorOf(s.ImportSnapshot(bounded(t), "", bytes.NewReader(bad))), ramet.InvalidArgument, "not a whole snapshot")
	}
	must(t, errorOf(s.ImportSnapshot(bounded(t), "moved", bytes.NewReader(export))))
	equal(t, add(s.box(ramet.CreateOptions{Snapshot: "moved"}), "b"), "ab")

	tenant := s.tenant()
	refused(t, errorOf(tenant.GetSnapshot(bounded(t), "moved")), ramet.NotFound, "moved")
	imported, err := tenant.ImportSnapshot(bounded(t), "moved", bytes.NewReader(export))
	must(t, err)
	equal(t, imported.FilesOnly, true)
	sandbox, err := tenant.Create(bounded(t), ramet.CreateOptions{Snapshot: "moved"})
	must(t, err)
	equal(t, (&box{t: t, server: s, sandbox: sandbox}).run("cat file; pgrep -fc 'read -r [w]ord'; true"), "data\n0")
	must(t, sandbox.Delete(bounded(t)))
	must(t, tenant.DeleteSnapshot(bounded(t), "moved"))
}

func TestExportBringsItsImage(t *testing.T) {
	s := startServer(t)
	b := s.box(usual)
	b.run("echo data >file")
	data, err := s.ExportSnapshot(bounded(t), b.snapshot("").ID, ramet.ExportOptions{})
	must(t, err)
	defer data.Close()
	must(t, os.Remove(glob(s.dataDir + "/images/*")[0])) // as on a server that built its own
	must(t, errorOf(s.ImportSnapshot(bounded(t), "moved", data)))
	made := s.box(ramet.CreateOptions{Snapshot: "moved"})
	must(t, s.DeleteSnapshot(bounded(t), "moved"))
	made.pause()
	equal(t, made.run("cat file; python3 -c 'print(1)'"), "data\n1")
}

func TestStorageQuotaCountsSharedLayersOnce(t *testing.T) {
	b := startServer(t, func(o *server.Options) { o.Limits.ProjectStorageMiB = 100 }).box(usual)
	b.run("head -c 60M /dev/urandom >one")
	// A microVM's memory has its kernel, and the files once more.
	snapshot, pause := ramet.SnapshotOptions{FilesOnly: onMicroVM}, ramet.PauseOptions{FilesOnly: onMicroVM}
	for range 3 {
		must(t, errorOf(b.sandbox.Snapshot(bounded(t), snapshot)))
	}
	b.run("head -c 60M /dev/urandom >two")
	refused(t, errorOf(b.sandbox.Snapshot(bounded(t), snapshot)), ramet.NoSpace, "100 MiB")
	refused(t, errorOf(b.sandbox.Pause(bounded(t), pause)), ramet.NoSpace, "runs on")
	b.run("rm two; sync")
	must(t, errorOf(b.sandbox.Pause(bounded(t), pause)))
}

// export returns all that a snapshot has, but for its image.
func (s *testServer) export(id string) []byte {
	return s.exportWith(id, ramet.ExportOptions{WithMemory: true})
}

func (s *testServer) exportWith(id string, options ramet.ExportOptions) []byte {
	options.WithoutImage = true
	data, err := s.ExportSnapshot(bounded(s.t), id, options)
	must(s.t, err)
	defer data.Close()
	export, err := io.ReadAll(data)
	must(s.t, err)
	return export
}

func TestExportOfFilesHoldsNoDeletedData(t *testing.T) {
	s := startServer(t)
	b := s.box(usual)
	b.run("echo first-kept >a; echo the-secret >b; echo last-kept >c")
	b.pause()
	b.run("rm b")
	taken, err := b.sandbox.Snapshot(bounded(t), ramet.SnapshotOptions{FilesOnly: true})
	must(t, err)
	export := s.export(taken.ID)
	equal(t, bytes.Contains(export, []byte("the-secret")), false)
	must(t, errorOf(s.ImportSnapshot(bounded(t), "moved", bytes.NewReader(export))))
	equal(t, s.box(ramet.CreateOptions{Snapshot: "moved"}).run("cat *"), "first-kept\nlast-kept")
}

func TestCraftedImportHarmsNothing(t *testing.T) {
	onlyOnGVisor(t, "tar as its stored manifest")
	s := startServer(t)
	b := s.box(usual)
	add := b.remember()
	add(b, "a")
	shelf, err := snapshot.Open(t.TempDir())
	must(t, err)
	craft := func(header tar.Header, size int64) error {
		manifest, err := os.Create(filepath.Join(t.TempDir(), "manifest"))
		must(t, err)
		defer manifest.Close()
		must(t, errors.Join(tar.NewWriter(manifest).WriteHeader(&header), manifest.Truncate(size)))
		var export bytes.Buffer
		must(t, shelf.Export(&export, map[string]any{
			"image": filepath.Base(glob(s.dataDir + "/images/*")[0]), "details": map[string]any{},
			"cpus": b.sandbox.CPUs, "memory_mib": b.sandbox.MemoryMiB, "disk_mib": b.sandbox.DiskMiB, "max_processes": b.sandbox.MaxProcesses,
		}, map[string]*os.File{"manifest": manifest}, nil))
		return errorOf(s.ImportSnapshot(bounded(t), "crafted", &export))
	}
	refused(t, craft(tar.Header{Name: "./", Typeflag: tar.TypeDir}, 1<<42), ramet.InvalidArgument, "hole")
	refused(t, craft(tar.Header{Name: "./odd", Typeflag: 'Z'}, 2048), ramet.InvalidArgument, "unknown type")
	must(t, craft(tar.Header{Name: "./no/parent", Typeflag: tar.TypeFifo}, 2048))
	refused(t, errorOf(b.sandbox.RollBack(bounded(t), "crafted")), ramet.BadSnapshot, "does not exist")
	equal(t, add(b, "b"), "ab")
}
