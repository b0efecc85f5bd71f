package test

import (
	"bytes"
	"testing"

	ramet "ramet/sdk/go"
)

// Each of these is made by its first line of Python, and described by its second. They lie at the edges of what a record of a file holds.
var extremeFiles = map[string][2]string{
	"many runs of data": {
		"fd = os.open('f', os.O_CREAT | os.O_WRONLY); [os.pwrite(fd, b'%d' % i, i * 8192) for i in range(3000)]",
		"zlib.crc32(open('f', 'rb').read())",
	},
	"room past the end": {
		"open('f', 'w').write('text'); subprocess.run('fallocate -n -l 1M f; fallocate -l 9000 g; truncate -s 5 g', shell=True)",
		"open('f').read(), open('g').read()",
	},
	"a large size": {
		"os.pwrite(os.open('f', os.O_CREAT | os.O_WRONLY), b'end', (1 << 43) - 3)",
		"os.stat('f').st_size, os.pread(os.open('f', os.O_RDONLY), 9, (1 << 43) - 5)",
	},
	"many names": {
		"open('f', 'w').write('text'); [os.link('f', str(i).ljust(255, 'n')) for i in range(3000)]; os.unlink('f')",
		"len(os.listdir()), {(s.st_nlink, s.st_size) for s in map(os.stat, os.listdir())}",
	},
	"every byte in a name": {
		"[os.symlink(bytes([i]), b'n' + bytes([i])) for i in range(1, 256) if i != 47]",
		"[(name, os.readlink(name)) for name in sorted(os.listdir(b'.'))]",
	},
	"a deep tree": {
		"[(os.mkdir('d' * 9), os.chdir('d' * 9)) for _ in range(600)]; open('f', 'w').write('text')",
		"[os.chdir('d' * 9) for _ in range(600)] and open('f').read()",
	},
	"far times and ids": {
		"os.mknod('f'); os.mknod('g'); os.utime('f', ns=(0, 0)); os.utime('g', ns=(1, (1 << 33) * 10**9 + 1)); os.chown('f', 4294967294, 4294967294)",
		"[(s.st_mtime_ns, s.st_uid, s.st_gid) for s in map(os.stat, 'fg')]",
	},
	"attributes of every kind": {
		"os.mknod('f'); [os.setxattr('f', name, b'\\0=\\n') for name in ('user.a b', 'trusted.a', b'user.\\xff', 'user.' + 'n' * 250)]; os.setxattr('f', 'user.empty', b'')",
		"[(name, os.getxattr('f', name)) for name in sorted(os.listxattr('f'))]",
	},
	"devices": {
		"os.mknod('c', 0o20600, os.makedev(4095, 1048575)); os.mknod('b', 0o60600, os.makedev(240, 0))", // Nothing opens them.
		"[(s.st_mode, s.st_rdev) for s in map(os.stat, 'bc')]",
	},
}

func (b *box) inEachExtremeFolder(line func(scripts [2]string) string) map[string]string {
	b.t.Helper()
	outputs := make(map[string]string)
	for name, scripts := range extremeFiles {
		code := "import os, subprocess, sys, zlib\nos.makedirs(sys.argv[1], exist_ok=True)\nos.chdir(sys.argv[1])\n" + line(scripts)
		result := b.exec(ramet.Command{User: "root", Argv: []string{"python3", "-SBc", code, "/extreme/" + name}})
		if result.Outcome != ramet.Exited || result.ExitCode != 0 {
			b.t.Fatalf("%s: %+v", name, result)
		}
		outputs[name] = result.Stdout
	}
	return outputs
}

func TestExtremeFilesSurviveAnExport(t *testing.T) {
	s := startServer(t)
	b := s.box(usual)
	describe := func(scripts [2]string) string { return "print(ascii((" + scripts[1] + ")))" }
	b.inEachExtremeFolder(func(scripts [2]string) string { return scripts[0] })
	want := b.inEachExtremeFolder(describe)
	taken, err := b.sandbox.Snapshot(bounded(t), ramet.SnapshotOptions{FilesOnly: true})
	must(t, err)
	sameEntries(t, "after a save", b.inEachExtremeFolder(describe), want)
	must(t, errorOf(s.SnapshotFiles(bounded(t), taken.ID)))
	must(t, errorOf(s.ImportSnapshot(bounded(t), "moved", bytes.NewReader(s.export(taken.ID)))))
	moved := s.box(ramet.CreateOptions{Snapshot: "moved"})
	sameEntries(t, "after an import", moved.inEachExtremeFolder(describe), want)
	equal(t, moved.diff(b.sandbox.Now()), nil)
}
