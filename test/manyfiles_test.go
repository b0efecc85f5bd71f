package test

import (
	"fmt"
	"testing"
	"time"

	ramet "ramet/sdk/go"
)

// numberedFiles makes or checks the files in a range of numbers, with 100 in a directory. Every tenth holds its number.
const numberedFiles = `
import os, sys
verb, first, end = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
for start in range(first, end, 100):
    folder = f"many/{start}"
    want = {str(i): str(i) if i % 10 == 0 else "" for i in range(start, start + 100)}
    if verb == "make":
        os.makedirs(folder)
    else:
        assert sorted(os.listdir(folder)) == sorted(want), folder
    for name, text in want.items():
        if verb == "make":
            fd = os.open(f"{folder}/{name}", os.O_CREAT | os.O_EXCL | os.O_WRONLY)
            os.write(fd, text.encode())
        else:
            fd = os.open(f"{folder}/{name}", os.O_RDONLY)
            assert os.read(fd, 99) == text.encode(), name
        os.close(fd)
`

func (b *box) numberedFiles(verb string, count int) {
	b.t.Helper()
	const atOnce = 50_000 // so that no command outlasts the test's patience
	for first := 0; first < count; first += atOnce {
		result := b.exec(ramet.Command{Argv: []string{"python3", "-c", numberedFiles, verb, itoa(first), itoa(min(first+atOnce, count))}})
		if result.Outcome != ramet.Exited || result.ExitCode != 0 {
			b.t.Fatalf("to %s the files from %d: %+v", verb, first, result)
		}
	}
}

// The short form has little memory in place of many files: 64 MiB once held 16,384.
func TestAMillionFilesFit(t *testing.T) {
	count := scaled(17_000, 1_000_000)
	parent := startServer(t).box(ramet.CreateOptions{MemoryMiB: scaled(64, 0)})
	parent.numberedFiles("make", count)
	child := parent.fork(1)[0]
	parent.run("echo changed >many/100/110; rm -r many/200")
	changes := parent.diff(child.sandbox.Now())
	equal(t, []any{len(changes), changes[:2]}, []any{102, []string{"c many/100/110", "r many/200"}})
	parent.remove()
	child.pause()
	child.numberedFiles("check", count)
	equal(t, child.run("ls many | wc -l"), itoa(count/100))
}

// The short form passes the number of layers at which a sentry begins to join them.
func TestManySavesEachLeaveAFile(t *testing.T) {
	count := scaled(40, 20_000)
	b := startServer(t).box(ramet.CreateOptions{History: &ramet.History{MaxSteps: 10}, TTL: 6 * time.Hour})
	add := b.remember()
	add(b, "a")
	b.run("mkdir left")
	for i := 1; i <= count; i++ {
		b.run(fmt.Sprintf("echo %d >left/%[1]d", i))
	}
	check := fmt.Sprintf("cd left; ls | wc -l; seq %d | xargs cat | cmp - <(seq %[1]d)", count)
	child := b.fork(1)[0]
	for _, each := range []*box{b, child} {
		equal(t, each.run(check), itoa(count))
		equal(t, add(each, "b"), "ab")
	}
	child.pause()
	must(t, errorOf(child.sandbox.Resume(bounded(t), ramet.ResumeOptions{FilesOnly: true})))
	equal(t, child.run(check), itoa(count))
}

func TestAFullDiskIsSavedAndGivesItsRoomBack(t *testing.T) {
	s := startServer(t)
	for what, fill := range map[string]string{
		"data":  "cat /dev/zero >full/$RANDOM$RANDOM",
		"files": `python3 -c 'import os, uuid'$'\n''while True: os.mknod(f"full/{uuid.uuid4()}")'`,
	} {
		t.Run(what, func(t *testing.T) {
			parent := s.box(ramet.CreateOptions{DiskMiB: 16})
			parent.t = t
			defer parent.remove()
			fillUp := func(b *box) string {
				contains(t, b.exec(ramet.Command{Line: fill}).Stderr, "No space left on device")
				return b.run("sync; " + diskUse)
			}
			empty := parent.run("mkdir full; rmdir full; sync; " + diskUse)
			parent.run("mkdir full")
			full := fillUp(parent)
			child := parent.fork(1)[0]
			defer child.remove()
			child.pause()
			for _, b := range []*box{parent, child} {
				equal(t, b.run(diskUse), full)
				fillUp(b)
				b.run("rm -r full")
				b.awaitFree(empty)
			}

			// A file without a name keeps its room through a save, and loses it with its process.
			holder := child.start(ramet.Command{Line: "exec 3>held; rm held; head -c 4M /dev/zero >&3; echo written; sleep infinity"})
			child.awaitOutput(holder, "written")
			held := child.run("sync; " + diskUse)
			equal(t, held != empty, true)
			child.pause()
			equal(t, child.run(diskUse), held)
			child.pause()
			must(t, errorOf(child.sandbox.Resume(bounded(t), ramet.ResumeOptions{FilesOnly: true})))
			child.awaitFree(empty)
		})
	}
}
