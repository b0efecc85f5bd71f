//go:build power

package test

import (
	"archive/tar"
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	ramet "ramet/sdk/go"
)

// Each operation has a number, which decides the content that it writes: the output of seq for these arguments.
func seqArguments(n int) (first, last int) { return n, n + 1 + n*7919%20000 }

func seqFor(n int) string {
	first, last := seqArguments(n)
	return fmt.Sprint("seq ", first, " ", last)
}

func contentFor(n int) string {
	var content strings.Builder
	for i, last := seqArguments(n); i <= last; i++ {
		content.WriteString(itoa(i) + "\n")
	}
	return content.String()
}

// numberOf returns that of the operation whose whole content it is given.
func (r *powerRig) numberOf(what, content string) int {
	r.t.Helper()
	first, _, _ := strings.Cut(content, "\n")
	n, err := strconv.Atoi(first)
	if err != nil || content != contentFor(n) {
		r.t.Fatalf("%s is not whole: it has %d bytes, and begins %.20q", what, len(content), content)
	}
	return n
}

// progress has the numbers of the last operation that was asked for, and of the last that was acknowledged.
type progress struct{ asked, acknowledged int }

func (p *progress) try(operation func(n int) error) error {
	p.asked++
	if err := operation(p.asked); err != nil {
		return err
	}
	p.acknowledged = p.asked
	return nil
}

func (r *powerRig) checkWithin(what string, n int, p progress) {
	r.t.Helper()
	if n < p.acknowledged || n > p.asked {
		r.t.Fatalf("%s is at %d, after %+v", what, n, p)
	}
}

func shellIn(ctx context.Context, sandbox *ramet.Sandbox, script string) (string, error) {
	result, err := sandbox.Exec(ctx, ramet.Command{Argv: []string{"/bin/sh", "-ec", script}, User: "root"})
	if err == nil && (result.Outcome != ramet.Exited || result.ExitCode != 0) {
		err = fmt.Errorf("%s: %+v", script, result)
	}
	return result.Stdout, err
}

func (r *powerRig) outputOf(sandbox *ramet.Sandbox, script string) string {
	r.t.Helper()
	output, err := shellIn(bounded(r.t), sandbox, script)
	must(r.t, err)
	return output
}

func (r *powerRig) create(options ramet.CreateOptions) *ramet.Sandbox {
	r.t.Helper()
	if options.Snapshot == "" {
		options.Template = "small"
	}
	return r.once.Sandbox(r.box(options).sandbox.ID)
}

// keepLoad has a persistent sandbox write to a volume without a sync, to its disk and to its memory, in that order, and then has it kept.
type keepLoad struct {
	*powerRig
	progress
	volume  string
	sandbox *ramet.Sandbox
	keep    func(ctx context.Context) error
	// written is the number of the last command that has ended.
	written int
}

func newKeepLoad(r *powerRig, volume string) *keepLoad {
	r.volume(volume, 1024)
	sandbox := r.create(ramet.CreateOptions{Persistent: true, TTL: 24 * time.Hour, Mounts: []ramet.Mount{{Volume: volume, Path: "/v"}}})
	return &keepLoad{powerRig: r, volume: volume, sandbox: sandbox}
}

func newPauseLoad(r *powerRig) *keepLoad {
	l := newKeepLoad(r, "pauses")
	l.keep = func(ctx context.Context) error { return errorOf(l.sandbox.Pause(ctx, ramet.PauseOptions{})) }
	must(r.t, l.step(bounded(r.t)))
	return l
}

// newSaveLoad takes a background save for acknowledged once the sandbox's description has its time.
func newSaveLoad(r *powerRig) *keepLoad {
	l := newKeepLoad(r, "saves")
	l.keep = func(ctx context.Context) error {
		for writtenAt := time.Now(); ; time.Sleep(20 * time.Millisecond) {
			described, err := r.once.Get(ctx, l.sandbox.ID)
			if err != nil || described.SavedAt.After(writtenAt) {
				return err
			}
		}
	}
	must(r.t, l.step(bounded(r.t)))
	return l
}

func (l *keepLoad) step(ctx context.Context) error {
	return l.try(func(n int) error {
		script := fmt.Sprintf("mkdir -p /v/%[1]d; %[2]s >/v/%[1]d/file; for dir in /root /dev/shm; do mkdir -p $dir; %[2]s >$dir/%[1]d; mv $dir/%[1]d $dir/file; done", n, seqFor(n))
		if _, err := shellIn(ctx, l.sandbox, script); err != nil {
			return err
		}
		l.written = n
		return l.keep(ctx)
	})
}

func (l *keepLoad) check() {
	ctx := bounded(l.t)
	_, err := shellIn(ctx, l.sandbox, "true")
	isLossNamed := ramet.Is(err, ramet.StateLost)
	if !isLossNamed {
		must(l.t, err)
	}
	must(l.t, errorOf(l.sandbox.Resume(ctx, ramet.ResumeOptions{})))
	inMemory := l.numberOf("the kept memory", l.outputOf(l.sandbox, "cat /dev/shm/file"))
	onDisk := l.numberOf("the kept disk", l.outputOf(l.sandbox, "cat /root/file"))
	l.checkWithin("the kept memory", inMemory, l.progress)
	l.checkWithin("the kept disk", onDisk, progress{asked: l.asked, acknowledged: inMemory})
	equal(l.t, l.numberOf("what the kept sandbox had written to its volume", read(l.t, l.VolumeFiles(l.volume), itoa(onDisk)+"/file")), onDisk)
	if inMemory < l.written && !isLossNamed {
		l.t.Fatalf("the sandbox of %s has gone back from %d to %d, and nothing has said so", l.volume, l.written, inMemory)
	}
	l.written = inMemory
}

// snapshotLoad takes snapshots, and deletes all but the last two.
type snapshotLoad struct {
	*powerRig
	progress
	sandbox *ramet.Sandbox
	// kept were acknowledged, and nobody has asked to delete them.
	kept, deleted []string
}

func newSnapshotLoad(r *powerRig) *snapshotLoad { return &snapshotLoad{powerRig: r} }

func (l *snapshotLoad) step(ctx context.Context) error {
	if len(l.kept) > 2 {
		oldest := l.kept[0]
		l.kept = l.kept[1:]
		if err := l.once.DeleteSnapshot(ctx, oldest); err != nil {
			return err
		}
		l.deleted = append(l.deleted, oldest)
	}
	return l.try(func(n int) error {
		if _, err := shellIn(ctx, l.sandbox, seqFor(n)+" | tee /file >/dev/shm/file"); err != nil {
			return err
		}
		name := "s" + itoa(n)
		if _, err := l.sandbox.Snapshot(ctx, ramet.SnapshotOptions{Name: name, FilesOnly: n%3 == 0}); err != nil {
			return err
		}
		l.kept = append(l.kept, name)
		return nil
	})
}

// check takes one that was not acknowledged for whole too, if it is listed.
func (l *snapshotLoad) check() {
	ctx := bounded(l.t)
	listed, err := l.ListSnapshots(ctx)
	must(l.t, err)
	found := []string{}
	for _, snapshot := range slices.Backward(listed) {
		if slices.Contains(l.deleted, snapshot.Name) {
			l.t.Fatalf("the deleted snapshot %s is back", snapshot.Name)
		}
		n, _ := strconv.Atoi(snapshot.Name[1:])
		script := "cmp /file /dev/shm/file; cat /file"
		if n%3 == 0 {
			script = "cat /file"
		}
		restored := l.create(ramet.CreateOptions{Snapshot: snapshot.Name})
		equal(l.t, l.numberOf("the snapshot "+snapshot.Name, l.outputOf(restored, script)), n)
		must(l.t, restored.Delete(ctx))
		found = append(found, snapshot.Name)
	}
	for _, name := range l.kept {
		if !slices.Contains(found, name) {
			l.t.Fatalf("the snapshot %s is gone", name)
		}
	}
	for len(found) > 2 {
		must(l.t, l.DeleteSnapshot(ctx, found[0]))
		l.deleted = append(l.deleted, found[0])
		found = found[1:]
	}
	l.kept = found
	l.sandbox = l.create(ramet.CreateOptions{})
}

// volumeLoad replaces files through the API, by turns with a write and a move.
type volumeLoad struct {
	*powerRig
	files  ramet.Files
	count  int
	byName map[string]*progress
}

func newVolumeLoad(r *powerRig) *volumeLoad {
	r.volume("files", 1024)
	return &volumeLoad{powerRig: r, files: r.once.VolumeFiles("files"), byName: map[string]*progress{"written/file": {}, "moved": {}}}
}

func (l *volumeLoad) step(ctx context.Context) error {
	write := func(name string, n int) error { return errorOf(l.files.Write(ctx, name, []byte(contentFor(n)))) }
	l.count++
	if l.count%2 == 0 {
		return l.byName["written/file"].try(func(n int) error { return write("written/file", n) })
	}
	return l.byName["moved"].try(func(n int) error {
		if err := write("drafts/"+itoa(n), n); err != nil {
			return err
		}
		return errorOf(l.files.Move(ctx, "drafts/"+itoa(n), "moved"))
	})
}

func tarWith(name, content string) io.Reader {
	var packed bytes.Buffer
	out := tar.NewWriter(&packed)
	_ = out.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(content))}) // A buffer takes all.
	_, _ = io.WriteString(out, content)
	_ = out.Close()
	return &packed
}

func (l *volumeLoad) check() {
	for name, p := range l.byName {
		if p.acknowledged > 0 {
			l.checkWithin("the volume's "+name, l.numberOf("the volume's "+name, read(l.t, l.files, name)), *p)
		}
	}
	_, err := l.files.Stat(bounded(l.t), "drafts/"+itoa(l.byName["moved"].acknowledged))
	refused(l.t, err, ramet.NotFound, "no such file")
}

// tarLoad replaces a file of a volume by uploading a tar.
type tarLoad struct {
	*powerRig
	progress
	files ramet.Files
}

func newTarLoad(r *powerRig) *tarLoad {
	r.volume("tars", 1024)
	return &tarLoad{powerRig: r, files: r.once.VolumeFiles("tars")}
}

func (l *tarLoad) step(ctx context.Context) error {
	return l.try(func(n int) error { return errorOf(l.files.UploadTar(ctx, "unpacked", tarWith("file", contentFor(n)))) })
}

func (l *tarLoad) check() {
	if l.acknowledged > 0 {
		l.checkWithin("the unpacked file", l.numberOf("the unpacked file", read(l.t, l.files, "unpacked/file")), l.progress)
	}
}

// fsyncLoad has a sandbox write files to a volume, and sync them.
type fsyncLoad struct {
	*powerRig
	progress
	sandbox *ramet.Sandbox
	written []int
}

func newFsyncLoad(r *powerRig) *fsyncLoad {
	r.volume("synced", 1024)
	return &fsyncLoad{powerRig: r}
}

func (l *fsyncLoad) step(ctx context.Context) error {
	return l.try(func(n int) error {
		_, err := shellIn(ctx, l.sandbox, fmt.Sprintf("%s | dd of=/v/%d bs=64k conv=fsync", seqFor(n), n))
		if err == nil {
			l.written = append(l.written, n)
		}
		return err
	})
}

func (l *fsyncLoad) check() {
	files := l.VolumeFiles("synced")
	for _, n := range l.written {
		equal(l.t, l.numberOf("a file that a sandbox has synced", read(l.t, files, itoa(n))), n)
	}
	l.written = nil
	l.sandbox = l.create(mounting(ramet.Mount{Volume: "synced", Path: "/v"}))
	l.outputOf(l.sandbox, "rm -f /v/*")
}

// artifactLoad saves artifacts.
type artifactLoad struct {
	*powerRig
	progress
	sandbox *ramet.Sandbox
	saved   []string
}

func newArtifactLoad(r *powerRig) *artifactLoad { return &artifactLoad{powerRig: r} }

func (l *artifactLoad) step(ctx context.Context) error {
	return l.try(func(n int) error {
		if _, err := shellIn(ctx, l.sandbox, seqFor(n)+" >/file"); err != nil {
			return err
		}
		artifact, err := l.sandbox.SaveArtifact(ctx, "/file", ramet.ArtifactOptions{Name: itoa(n)})
		if err == nil {
			l.saved = append(l.saved, artifact.ID)
		}
		return err
	})
}

func (l *artifactLoad) check() {
	ctx := bounded(l.t)
	for _, id := range l.saved {
		must(l.t, errorOf(l.GetArtifact(ctx, id)))
	}
	listed, err := l.Artifacts(ctx, "")
	must(l.t, err)
	for _, artifact := range listed {
		data, err := l.OpenArtifact(ctx, artifact.ID)
		must(l.t, err)
		content, _ := io.ReadAll(data) // What is cut short is not whole.
		must(l.t, data.Close())
		equal(l.t, itoa(l.numberOf("an artifact", string(content))), artifact.Name)
		must(l.t, l.DeleteArtifact(ctx, artifact.ID))
	}
	equal(l.t, glob(l.dataDir+"/artifacts/*"), nil)
	l.saved = nil
	l.sandbox = l.create(ramet.CreateOptions{})
}

// backupLoad has the CLI replace one backup with the next, on the disk that is cut. It tells them apart by a file in a volume.
type backupLoad struct {
	*powerRig
	progress
	// checked is the file that was last restored.
	checked os.FileInfo
}

func newBackupLoad(r *powerRig) *backupLoad {
	r.volume("backups", 8)
	return &backupLoad{powerRig: r}
}

func (l *backupLoad) step(ctx context.Context) error {
	return l.try(func(n int) error {
		if _, err := l.once.VolumeFiles("backups").Write(ctx, "backup-number", []byte(contentFor(n))); err != nil {
			return err
		}
		output, err := l.shellWithin(ctx, l.disk.dir, "exec ramet backup backup").CombinedOutput()
		if err != nil {
			return fmt.Errorf("%w: %s", err, output)
		}
		return nil
	})
}

func (l *backupLoad) check() {
	info, err := os.Stat(l.disk.dir + "/backup")
	if err != nil && l.acknowledged == 0 {
		return
	}
	must(l.t, err)
	if l.checked == nil || !info.ModTime().Equal(l.checked.ModTime()) {
		l.script(l.disk.dir, "rm -rf restored; ramet restore backup --data restored")
		l.checked = info
	}
	// A restore that was acknowledged before this cut must be whole as well.
	equal(l.t, glob(l.disk.dir+"/restored/restoring"), nil)
	number := glob(l.disk.dir + "/restored/volumes/*/backup-number")
	equal(l.t, len(number), 1)
	l.checkWithin("the backup", l.numberOf("the backup's volume", string(readFile(l.t, number[0]))), l.progress)
}
