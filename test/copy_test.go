package test

import (
	"io"
	"os"
	"strings"
	"testing"

	ramet "ramet/sdk/go"
)

// makeTree makes one with all that a copy has to keep.
const makeTree = `mkdir -p tree/{ro/deep,empty,private,shared,dir-then-file} && cd tree
echo data >ro/deep/file; ln ro/deep/file hard; echo x >$'\xff name'; install -m 700 /dev/null run; echo y >file-then-dir
ln -s ro/deep link; ln -s /nowhere dangling; ln -s private link-then-dir; mkfifo -m 640 pipe; truncate -s 8M sparse; echo end >>sparse
find . -exec touch -h -d '2020-01-02 03:04:05.678901234 UTC' {} +
chmod 444 hard; chmod 555 ro/deep ro; chmod 700 private; chmod 3775 shared; chmod 550 .; cd ..`

const changeTree = `cd tree; chmod u+w . hard; echo newer >hard; chmod 444 hard; chmod 750 empty
rmdir dir-then-file; rm file-then-dir link-then-dir; echo z >dir-then-file; mkdir file-then-dir link-then-dir; echo own >link-then-dir/f
chmod u-w .; cd ..`

func describeTree(dir string) string {
	return `(cd ` + dir + `; export LC_ALL=C; find . -type d -printf '%p %m %T@\n' -o -printf '%p %y %m %n %s %T@ %l\n' | sort; find . -type f -exec cksum {} + | sort) | cat -v`
}

// asNobody returns a way to run scripts with the CLI, as a user who is not root.
func (s *testServer) asNobody() func(script string) string {
	dir, err := os.MkdirTemp("", "ramet-nobody-")
	must(s.t, err)
	s.t.Cleanup(func() { _ = os.RemoveAll(dir) })
	s.script(dir, `cp "$(command -v ramet)" . && chown nobody .`)
	return func(script string) string {
		s.t.Helper()
		must(s.t, os.WriteFile(dir+"/script", []byte(script), 0o644))
		return s.script(dir, `HOME=$PWD PATH=$PWD:$PATH setpriv --reuid nobody --regid nogroup --clear-groups bash -e script`)
	}
}

func TestACopiedTreeKeepsWhatTarKeeps(t *testing.T) {
	s := startServer(t)
	b, local := s.box(ramet.CreateOptions{Name: "box"}), s.asNobody()
	local(makeTree + "; mkdir back from-volume; ramet volume create v")
	for _, change := range []string{"true", "true", changeTree} {
		want := local(change + "; mkdir -p by-tar; chmod -R u+w by-tar; rm -rf by-tar/tree; tar -c --format=posix tree | tar -xp -C by-tar; " + describeTree("by-tar/tree"))
		local("ramet cp tree box:; ramet cp box:tree back")
		equal(t, strings.TrimSpace(b.run(describeTree("tree"))), want)
		equal(t, local(describeTree("back/tree")), want)

		// A volume's directories are replaced by no file.
		local("ramet files rm @v tree/dir-then-file 2>/dev/null || true; ramet cp tree @v:; ramet cp @v:tree from-volume")
		const below = ` | grep -v '^\. '`
		equal(t, local(describeTree("from-volume/tree")+below), local(describeTree("tree")+below))
	}
	equal(t, local(`[ "$(du -k back/tree/sparse | cut -f1)" -lt 1024 ] && echo sparse`), "sparse")

	b.run("mkdir odd; install -m 6755 /dev/null odd/setid; sudo install -m 600 /dev/null odd/unreadable")
	contains(t, local("! ramet cp box:odd . 2>&1"), "unreadable: permission denied")
	equal(t, local("stat -c %a odd/setid"), "755")
	contains(t, local("mkdir clash; echo file >clash/ro; ! ramet cp clash/. box:tree 2>&1"), "a directory that is not empty has its name")
	equal(t, b.run("cat tree/ro/deep/file; stat -c %a tree"), "newer\n550")
}

func TestAnInterruptedCopyLeavesTheOldFiles(t *testing.T) {
	s, dir := startServer(t), t.TempDir()
	b := s.box(ramet.CreateOptions{Name: "box"})
	const state = "ls -A d/ro; wc -c <d/ro/f; stat -c %a d/ro"
	const old, fresh = "mkdir -p d/ro; echo old >d/ro/f; chmod 555 d/ro", "mkdir -p new/ro; head -c 4M /dev/urandom >new/ro/f; chmod 555 new/ro"
	b.run(old + "; " + fresh)
	s.script(dir, old+"; "+fresh)
	cutting := "--url " + cuttingProxy(t, s.url, 1<<20)

	s.script(dir, "! ramet "+cutting+" cp box:new/. d && ! ramet "+cutting+" cp box:new/ro/f d/ro/f")
	equal(t, s.script(dir, state), "f\n4\n555")
	s.script(dir, "! ramet "+cutting+" cp new/. box:d")
	b.await(`[ "$(echo $(` + state + `))" = "f 4 555" ]`)
}

func TestAnExclusiveWriteReplacesNothing(t *testing.T) {
	s := startServer(t)
	b, ctx := s.box(usual), bounded(t)
	s.script("/", "ramet volume create v; ramet mount "+b.sandbox.ID+" v:/v")
	b.run("ln -s nowhere dangling")
	refused(t, errorOf(b.files().WriteNew(ctx, "dangling", nil)), ramet.Conflict, "exists")
	for path, files := range map[string]ramet.Files{"f": b.files(), "/v/f": b.files(), "g": s.VolumeFiles("v")} {
		must(t, errorOf(files.WriteNew(ctx, path, []byte("first"))))
		refused(t, errorOf(files.WriteNew(ctx, path, []byte("second"))), ramet.Conflict, "exists")
		content, err := files.Read(ctx, path)
		must(t, err)
		equal(t, string(content), "first")
	}

	// The name is taken while the data is on its way.
	upload := s.shell("/", `curl -sS -H "Authorization: Bearer $RAMET_API_KEY" -T - "$RAMET_URL/api/v1/sandboxes/`+b.sandbox.ID+`/files?path=late&exclusive=true"`)
	var answer strings.Builder
	upload.Stdout = &answer
	data, err := upload.StdinPipe()
	must(t, err)
	must(t, upload.Start())
	must(t, errorOf(io.Copy(data, randomStream(1<<20, 1))))
	b.await("ls .ramet-upload-*")
	b.run("echo mine >late")
	must(t, data.Close())
	must(t, upload.Wait())
	contains(t, answer.String(), `"conflict"`)
	equal(t, b.run("cat late; ls -A | grep -c upload || true"), "mine\n0")
}
