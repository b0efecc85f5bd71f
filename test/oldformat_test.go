package test

import (
	"archive/tar"
	"bytes"
	"encoding/base64"
	byteorder "encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	ramet "ramet/sdk/go"
)

// This file writes exports of version 1 by docs/internals/formats.md alone, so that it stays right when the server no longer writes any.

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

type exportedFile struct {
	Size   int64  `json:"size"`
	CRC32C uint32 `json:"crc32c"`
}

type exportContent struct {
	Machine map[string]any          `json:"machine"`
	Files   map[string]exportedFile `json:"files"`
}

type exportEnvelope struct {
	Version int             `json:"version"`
	CRC32C  uint32          `json:"crc32c"`
	Content json.RawMessage `json:"content"`
}

// exportParts is an export's snapshot.json, and the rest of its tar.
type exportParts struct {
	version int
	exportContent
	rest []byte
}

func splitExport(t *testing.T, export []byte) (parts exportParts) {
	t.Helper()
	in := bytes.NewReader(export)
	entries := tar.NewReader(in)
	must(t, errorOf(entries.Next()))
	description, err := io.ReadAll(entries)
	must(t, err)
	var envelope exportEnvelope
	must(t, json.Unmarshal(description, &envelope))
	must(t, json.Unmarshal(envelope.Content, &parts.exportContent))
	parts.version = envelope.Version
	parts.rest = export[len(export)-in.Len()/512*512:]
	return parts
}

func addEntry(t *testing.T, out *tar.Writer, header tar.Header, content []byte) {
	header.Size = int64(len(content))
	must(t, out.WriteHeader(&header))
	must(t, errorOf(out.Write(content)))
	must(t, out.Flush())
}

func (p exportParts) join(t *testing.T) io.Reader {
	content, err := json.Marshal(p.exportContent)
	must(t, err)
	description, err := json.Marshal(exportEnvelope{p.version, crc32.Checksum(content, castagnoli), content})
	must(t, err)
	var first bytes.Buffer
	addEntry(t, tar.NewWriter(&first), tar.Header{Name: "snapshot.json"}, description)
	return io.MultiReader(&first, bytes.NewReader(p.rest))
}

// oldDisk gives each page of data a chunk of its own, as a sandbox of the first release does if it is saved after each.
type oldDisk struct {
	t        *testing.T
	manifest bytes.Buffer
	pages    [][]byte
}

func (d *oldDisk) add(header tar.Header, content []byte) {
	header.Name = "." + header.Name
	header.Format = tar.FormatPAX
	if header.ModTime.IsZero() {
		header.ModTime = time.Now()
	}
	addEntry(d.t, tar.NewWriter(&d.manifest), header, content)
}

// addFile adds one whose only data is its end, which must lie in one page.
func (d *oldDisk) addFile(header tar.Header, size uint64, end string) {
	offset := (size - 1) / page * page
	data := make([]byte, page)
	copy(data[size-offset-uint64(len(end)):], end)
	extents, err := byteorder.Append(nil, byteorder.LittleEndian, []uint64{size, offset, page, uint64(len(d.pages)) << 30})
	must(d.t, err)
	d.pages = append(d.pages, data)
	d.add(header, extents)
}

// export takes the image and the size from another export's machine.
func (d *oldDisk) export(like map[string]any) io.Reader {
	parts := exportParts{version: 1, exportContent: exportContent{make(map[string]any), make(map[string]exportedFile)}}
	for _, field := range []string{"image", "cpus", "memory_mib", "disk_mib", "max_processes", "details"} {
		parts.Machine[field] = like[field]
	}
	var rest bytes.Buffer
	out := tar.NewWriter(&rest)
	addPage := func(name string, offset int64, data []byte, size int64) {
		file := exportedFile{size, parts.Files[name].CRC32C}
		if len(bytes.Trim(data, "\x00")) > 0 {
			file.CRC32C = crc32.Update(file.CRC32C, castagnoli, append(byteorder.LittleEndian.AppendUint64(nil, uint64(offset)), data...))
			addEntry(d.t, out, tar.Header{Name: fmt.Sprintf("%s/%d", name, offset)}, data)
		}
		parts.Files[name] = file
	}
	manifest := append(d.manifest.Bytes(), make([]byte, 1024)...)
	for offset := 0; offset < len(manifest); offset += page {
		addPage("manifest", int64(offset), manifest[offset:min(offset+page, len(manifest))], int64(len(manifest)))
	}
	chunks := make([][]int, 20)
	for chunk, data := range d.pages {
		layer := chunk % len(chunks)
		chunks[layer] = append(chunks[layer], chunk)
		addPage(fmt.Sprint("layer-", layer), int64(chunk)<<30, data, int64(chunk+1)<<30)
	}
	var layers []any
	for _, each := range chunks {
		layers = append(layers, map[string]any{"disk": true, "chunks": each})
	}
	parts.Machine["layers"] = layers
	must(d.t, out.Close())
	parts.rest = rest.Bytes()
	return parts.join(d.t)
}

// oldACL is what the driver's set_acl makes for user 1000 and the permissions 6.
func oldACL() string {
	const nobody = 1<<32 - 1
	acl := byteorder.LittleEndian.AppendUint32(nil, 2)
	for _, entry := range [][3]uint32{{1, 7, nobody}, {2, 6, 1000}, {4, 5, nobody}, {16, 7, nobody}, {32, 0, nobody}} {
		acl = byteorder.LittleEndian.AppendUint32(acl, entry[0]|entry[1]<<16)
		acl = byteorder.LittleEndian.AppendUint32(acl, entry[2])
	}
	return base64.RawStdEncoding.EncodeToString(acl)
}

// fill adds a file of each kind over the template "disk", and many small ones. It returns the statements that do the same.
func (d *oldDisk) fill(small int) []string {
	const w, xattr = diskRoot, "SCHILY.xattr."
	directory := func(name string, records map[string]string) {
		d.add(tar.Header{Name: name + "/", Typeflag: tar.TypeDir, Mode: 0o777, PAXRecords: records}, nil)
	}
	d.add(tar.Header{Name: "/", Typeflag: tar.TypeDir, Mode: 0o755}, nil)
	d.addFile(tar.Header{Name: "/larger-than-the-disk", Mode: 0o644}, 1<<40, "the end")
	d.add(tar.Header{Name: w + "/", Typeflag: tar.TypeDir, Mode: 0o755}, nil)
	directory(w+"/a", nil)
	d.add(tar.Header{Name: w + "/a/c", Typeflag: tar.TypeChar}, nil)
	d.add(tar.Header{Name: w + "/a/a", Typeflag: tar.TypeLink, Linkname: "." + w + "/a/c"}, nil)
	directory(w+"/b", map[string]string{xattr + "trusted.overlay.opaque": "y", xattr + "system.posix_acl_default": oldACL()})
	d.addFile(tar.Header{
		Name: w + "/c", Mode: 0o770, Uid: 70000, Gid: 8, ModTime: time.Unix(1e9, 123456789),
		PAXRecords: map[string]string{xattr + "system.posix_acl_access": oldACL(), xattr + "user.large": string(bytes.Repeat([]byte{0, 0xff}, 30000)), xattr + "user.small": "1"},
	}, 9<<20+5, "holes")
	d.add(tar.Header{Name: w + "/b/d", Typeflag: tar.TypeLink, Linkname: "." + w + "/c"}, nil)
	d.add(tar.Header{Name: w + "/d", Typeflag: tar.TypeFifo, Mode: 0o666}, nil)
	d.add(tar.Header{Name: w + "/e", Typeflag: tar.TypeSymlink, Mode: 0o777, Linkname: string(bytes.Repeat([]byte("far/"), 1000))}, nil)
	directory(w+"/steady-files", nil)
	for i := range small {
		text := "\x00" + itoa(i)
		d.addFile(tar.Header{Name: w + "/steady-files/" + itoa(i), Mode: 0o666}, uint64(len(text)), text)
	}
	return []string{
		"os.unlink('/a/c'), remove_all('/a/a'), remove_all('/b'), os.mkdir('/b'), set_acl('/b', 'default', [1000], 6)",
		"put('/c', (9 << 20), b'holes'), os.chown('/c', 70000, 8), set_acl('/c', 'access', [1000], 6), set_mtime('/c', 10**18 + 123456789)",
		`os.setxattr('/c', 'user.large', b'\0\xff' * 30000), os.setxattr('/c', 'user.small', b'1'), os.link('/c', '/b/d')`,
		"os.mkfifo('/d'), os.symlink('far/' * 1000, '/e'), os.mkdir('/steady-files')",
		fmt.Sprintf(`[put(f'/steady-files/{i}', 0, b'\0%%d' %% i) for i in range(%d)]`, small),
	}
}

// storedVersion returns the version in which a sandbox is stored now.
func (b *box) storedVersion() int {
	b.t.Helper()
	taken, err := b.sandbox.Snapshot(bounded(b.t), ramet.SnapshotOptions{FilesOnly: true})
	must(b.t, err)
	return splitExport(b.t, b.server.export(taken.ID)).version
}

// A sentry of the first release ends at a save once its layers have 6,906 chunks.
func TestOldFormatAtItsLimitOfChunks(t *testing.T) {
	onlyOnGVisor(t, "chunks")
	s := startServer(t, withSpares)
	image := s.plantDisk()
	fresh := s.box(ramet.CreateOptions{Template: "disk"})
	disk := &oldDisk{t: t}
	log := slices.Concat(image.log, disk.fill(6904))
	must(t, errorOf(s.ImportSnapshot(bounded(t), "old", disk.export(splitExport(t, s.export(fresh.snapshot("").ID)).Machine))))
	fresh.remove()

	listed, err := s.SnapshotFiles(bounded(t), "old")
	must(t, err)
	for _, want := range []ramet.ChangedFile{
		{Path: diskRoot + "/b", Type: "directory", Mode: "0777", Opaque: true}, {Path: diskRoot + "/steady-files/6903", Type: "file", Size: 5, Mode: "0666"},
	} {
		equal(t, slices.Contains(listed, want), true)
	}

	w := &twin{box: s.box(ramet.CreateOptions{Snapshot: "old", History: &ramet.History{}}), chance: rand.New(rand.NewPCG(seed(), 4))}
	w.startDriver()
	w.replay(log)
	old := w.present()
	old.ref = ramet.Ref{Snapshot: "old"}
	for i := range 5 {
		w.do(fmt.Sprintf("write('/steady-files/new%d', 0, 1, 9)", i))
	}
	w.do("os.mkdir('/b/heir')", "os.unlink('/a/d')")
	equal(t, w.storedVersion(), 2)
	s.checkDiff(old, w.present())

	// A merge of the old state takes back what was done since.
	undone := w.split()
	base := undone.present()
	base.ref = w.sandbox.Now()
	undone.do("write('/kept', 0, 1, 9)")
	equal(t, undone.checkMerge(base, old, ramet.MergeOptions{Base: &base.ref}), true)
	undone.discard()

	must(t, s.DeleteSnapshot(bounded(t), "old"))
	w.do("write('/b/d', 0, 1, 9)")
	w.improvise(50, anything)
	w.resumeWithFilesOnly()
	w.check()
	equal(t, w.run("stat -c %s /larger-than-the-disk; tail -c 7 /larger-than-the-disk"), "1099511627776\nthe end")
}

func TestSnapshotWhoseRuntimeIsGone(t *testing.T) {
	s := startServer(t)
	b := s.box(usual)
	b.run("mkdir -p d/e; seq 9999 >d/e/file; ln d/e/file hard; rm .profile")
	want := b.run(survey)
	parts := splitExport(t, s.export(b.snapshot("").ID))
	parts.Machine["runtime"] = byBackEnd("", "vm-") + "0123456789abcdef"
	must(t, errorOf(s.ImportSnapshot(bounded(t), "orphan", parts.join(t))))
	refused(t, errorOf(s.Create(bounded(t), ramet.CreateOptions{Snapshot: "orphan"})), ramet.BadSnapshot, "is not on this server")

	listed, err := s.SnapshotFiles(bounded(t), "orphan")
	must(t, err)
	equal(t, slices.ContainsFunc(listed, func(f ramet.ChangedFile) bool { return f.Path == "/home/user/.profile" && f.Type == "deleted" }), true)
	b.run("touch later")
	equal(t, b.diff(ramet.Ref{Snapshot: "orphan"}), []string{"a later"})
	must(t, errorOf(s.ImportSnapshot(bounded(t), "again", bytes.NewReader(s.export("orphan")))))
	for _, name := range []string{"orphan", "again"} {
		made := s.box(ramet.CreateOptions{Snapshot: name, FilesOnly: true})
		equal(t, made.run(survey), want)
		made.remove()
	}
}

// Unlike TestDataOfEachReleaseOpens, this gives the server none of the release's runtime.
func TestFilesOfEachReleaseCompare(t *testing.T) {
	onlyOnGVisor(t, "recorded release")
	eachRelease(t, func(t *testing.T, dir string) {
		s, ctx := newTestServer(t), bounded(t)
		s.startOnRelease(dir)
		earlier, paused := ramet.Ref{Snapshot: "earlier"}, &box{t: t, server: s, sandbox: s.Sandbox("paused")}
		listed, err := s.SnapshotFiles(ctx, "earlier")
		must(t, err)
		equal(t, slices.Contains(listed, ramet.ChangedFile{Path: "/log", Type: "file", Size: 1, Mode: "0644"}), true)
		equal(t, paused.diff(earlier), []string{"c /log"})

		must(t, errorOf(s.ImportSnapshot(ctx, "moved", bytes.NewReader(s.export("earlier")))))
		made := s.box(ramet.CreateOptions{Snapshot: "moved"})
		must(t, errorOf(made.files().Write(ctx, "/new", []byte("new"))))
		equal(t, made.diff(paused.sandbox.Now()), []string{"c /log", "a /new"})
		must(t, errorOf(made.sandbox.Merge(ctx, paused.sandbox.Now(), ramet.MergeOptions{Base: &earlier})))
		equal(t, made.diff(paused.sandbox.Now()), []string{"a /new"})

		must(t, errorOf(paused.sandbox.Resume(ctx, ramet.ResumeOptions{FilesOnly: true})))
		equal(t, paused.storedVersion(), 2)
		// The sandbox has a secret, so its new agent has added the gateway's certificate as an anchor.
		anchor := []string{"r /usr", "r /usr/local", "r /usr/local/share", "r /usr/local/share/ca-certificates", "r /usr/local/share/ca-certificates/ramet.crt"}
		equal(t, made.diff(paused.sandbox.Now()), append([]string{"a /new"}, anchor...))
	})
}
