package test

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"ramet/internal/server"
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
	b.run("echo one >file; sudo rm /usr/bin/yes")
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
	equal(t, slices.ContainsFunc(files, func(f ramet.ChangedFile) bool { return f.Path == "/usr/bin/yes" && f.Type == "deleted" }), true)
	for _, target := range [][3]string{{"first", "ax", "one"}, {"second", "abx", "two"}, {"first", "ax", "one"}} {
		must(t, errorOf(b.sandbox.RollBack(bounded(t), target[0])))
		equal(t, []string{add(b, "x"), b.run("cat file; hostname")}, []string{target[1], target[2] + "\n" + b.sandbox.ID})
	}
	refused(t, errorOf(s.box(usual).sandbox.RollBack(bounded(t), "first")), ramet.Conflict, "size")

	made := s.box(ramet.CreateOptions{Snapshot: "second"})
	must(t, s.DeleteSnapshot(bounded(t), "second"))
	must(t, b.sandbox.Delete(bounded(t)))
	made.pause()
	equal(t, []any{add(made, "y"), made.run("cat file; echo $A"), made.sandbox.MemoryMiB}, []any{"aby", "two\n1", 256})
	refused(t, errorOf(s.Create(bounded(t), ramet.CreateOptions{Snapshot: "second"})), ramet.NotFound, "second")
	equal(t, s.script(t.TempDir(), `ramet snapshot export --without-image first file && ramet snapshot import --name copy file >/dev/null &&
		ramet run --snapshot copy --files-only cat file && ramet snapshot rm copy && ramet snapshot ls | grep -c first`), "one\n1")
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
		data, err := s.ExportSnapshot(bounded(t), b.snapshot("").ID, ramet.ExportOptions{WithoutImage: true})
		must(t, err)
		defer data.Close()
		export, err = io.ReadAll(data)
		must(t, err)
	})
	s := startServer(t)
	flipped := slices.Clone(export)
	flipped[bytes.Index(flipped, []byte("ramet sentry state"))] ^= 1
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
	for range 3 {
		b.snapshot("")
	}
	b.run("head -c 60M /dev/urandom >two")
	refused(t, errorOf(b.sandbox.Snapshot(bounded(t), ramet.SnapshotOptions{})), ramet.NoSpace, "100 MiB")
	refused(t, errorOf(b.sandbox.Pause(bounded(t), ramet.PauseOptions{})), ramet.NoSpace, "runs on")
	b.run("rm two")
	b.pause()
}

func TestPauseOfAnOlderRuntimeResumesAfterAnUpgrade(t *testing.T) {
	s := startServerProcess(t)
	b := s.box(usual)
	add := b.remember()
	add(b, "a")
	b.pause()
	header := func() string {
		state, err := os.ReadFile(glob(s.dataDir + "/snapshots/*/state")[0])
		must(t, err)
		return regexp.MustCompile(`ramet sentry state (\w+)`).FindStringSubmatch(string(state))[1]
	}
	// The second build's sentry has another version, and so refuses the first one's state.
	program, err := os.ReadFile(binary)
	must(t, err)
	version := header()
	for _, id := range []string{version, filepath.Base(glob(s.dataDir + "/runtimes/*")[0])} {
		program = bytes.ReplaceAll(program, []byte(id), []byte(strings.Repeat("0", len(id))))
	}
	newer := filepath.Join(t.TempDir(), "ramet")
	must(t, os.WriteFile(newer, program, 0o700))
	s.kill()
	s.startBinary(newer)
	b.sandbox = s.Sandbox(b.sandbox.ID)
	equal(t, add(b, "b"), "ab")
	child := b.fork(1)[0]
	equal(t, add(child, "c"), "abc")
	must(t, b.sandbox.Delete(bounded(t)))
	eventually(t, "its pause is collected", func() bool { return glob(s.dataDir+"/snapshots/*") == nil })
	s.box(usual).pause()
	equal(t, header() != version, true)
}
