package test

import (
	"fmt"
	"strings"
	"testing"

	ramet "ramet/sdk/go"
)

func TestProcAndConfinement(t *testing.T) {
	s := startServer(t)
	s.volume("work", 8)
	b := s.box(mounting(ramet.Mount{Volume: "work", Path: "/w"}))
	b.subtest("namespace", userNamespaceMountsProc)
	b.subtest("counts", procHasTrueCounts)
	if !onMicroVM { // That has the Landlock of its own kernel.
		b.subtest("landlock", landlockHoldsInAFork)
	}
}

func userNamespaceMountsProc(t *testing.T, b *box) {
	b.run("unshare --user --map-root-user --pid --fork --mount-proc true")
	contains(t, b.fails("/usr/sbin/chroot /missing"), "No such file") // The path is checked before the capability.
	if onMicroVM {                                                    // Only the first mount of /proc shows a copy's own boot_id there.
		return
	}
	const show = "cat /proc/sys/kernel/random/boot_id"
	inside := b.start(ramet.Command{Line: "unshare -Urpf --mount-proc sh -c '" + show + "; read line; " + show + "'", StdinOpen: true})
	b.awaitOutput(inside, "\n")
	child := b.fork(1)[0]
	defer child.remove()
	parentID := b.run(show)
	childID := child.run(show)
	equal(t, childID == parentID, false)
	must(t, child.process(inside).Write(bounded(t), []byte("\n")))
	equal(t, child.finish(inside).Stdout, parentID+"\n"+childID+"\n")
}

func procHasTrueCounts(t *testing.T, b *box) {
	b.run("vmstat && vmstat --stats && vmstat --disk")
	equal(t, b.run(`unshare -Urpf awk '/^NSpid/ { print NF, $3 }' /proc/self/status`), "3 1")
	equal(t, b.run(`(umask 027; grep Umask /proc/self/status); wc -l </proc/sys/kernel/osrelease`), "Umask:\t0027\n1")
	equal(t, b.run("cat /proc/sys/fs/inotify/max_queued_events"), "16384")
	equal(t, b.run(`python3 -c '
import ctypes, mmap, os
memory = mmap.mmap(-1, 65536)
ctypes.CDLL(None).mlock((ctypes.c_char * 65536).from_buffer(memory), 65536)
os.system(f"grep VmLck /proc/{os.getpid()}/status")' | xargs`), "VmLck: 64 kB")
	equal(t, b.run(`taskset -c 0 grep Cpus_allowed_list /proc/self/status`), "Cpus_allowed_list:\t0")
	equal(t, b.run(`
		counts() { echo $(awk '/^(ctxt|processes|voluntary_ctxt_switches)/ { print $2 }' /proc/stat /proc/$$/status); }
		before=($(counts))
		for i in 1 2 3; do sleep 0.01; done
		after=($(counts))
		echo $((after[0] > before[0])) $((after[1] >= before[1] + 3)) $((after[2] > before[2]))`), "1 1 1")
}

// landlockTries are calls, and Linux's answers, in a directory that landlockHoldsInAFork has prepared. @ stands for its path.
var landlockTries = [][2]string{
	{"write @/moved/deep/new", "ok"},
	{"write @/open/new", "EACCES"},
	{"overwrite @/one", "ok"},
	{"read @/other", "EACCES"},
	{"truncate @/one", "ok"},
	{"truncate @/other", "EACCES"},
	{"ftruncate @/one", "ok"},
	{"rename @/moved/deep/new @/moved/new", "ok"},
	{"link @/moved/new @/moved/deep/link", "ok"},
	{"rename @/moved/new @/open/new", "EACCES"},
	{"link @/other @/moved/other", "EXDEV"},
	// A file may move to where it loses rights, and not back.
	{"rename @/moved/new @/drop/new", "ok"},
	{"rename @/drop/new @/moved/new", "EXDEV"},
	{"link @/drop/new @/moved/new", "EXDEV"},
	{"write @/drop/new", "ok"},
	{"overwrite @/drop/new", "EACCES"},
	{"ftruncate @/drop/new", "EACCES"},
}

func landlockHoldsInAFork(t *testing.T, b *box) {
	places := []string{"/tmp", "/w", "/dev/shm"}
	argv := []string{"python3", "-c", textOf(t, testdata+"/kernel/landlock.py"), "rw:/etc/passwd", "rw:/usr/share"}
	tries := [][2]string{
		{"read /etc/passwd", "ok"},
		{"read /etc/group", "EACCES"},
		{"read /usr/share/new", "ok"},
		{"read /proc/stat", "EACCES"},
	}
	for _, place := range places {
		argv = append(argv, "rw:"+place+"/open", "rw:"+place+"/one", "w:"+place+"/drop")
		for _, try := range landlockTries {
			tries = append(tries, [2]string{strings.ReplaceAll(try[0], "@", place), try[1]})
		}
	}
	inEachPlace := "set -e; for place in " + strings.Join(places, " ") + "; do cd $place; "
	b.run("(" + inEachPlace + "mkdir -p open/deep drop; touch one other; done)")
	restricted := b.start(ramet.Command{Argv: argv, StdinOpen: true})
	b.awaitOutput(restricted, "restricted")
	// A rule follows its file through a rename, and through a copy from the image to the disk.
	b.run("(" + inEachPlace + "mv open moved; mkdir open; done; sudo touch /etc/passwd /usr/share/new)")
	// The save evicts every inode that nothing holds.
	child := b.fork(1)[0]
	defer child.remove()

	var input, want strings.Builder
	for _, try := range tries {
		fmt.Fprintln(&input, try[0])
		fmt.Fprintln(&want, try[0], try[1])
	}
	must(t, child.process(restricted).Write(bounded(t), []byte(input.String()+"end\n")))
	equal(t, child.finish(restricted).Stdout, "restricted\n"+want.String())
}
