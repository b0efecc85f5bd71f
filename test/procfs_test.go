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
	if onMicroVM { // Only the first mount of /proc shows a copy's own boot_id there.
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
	equal(t, b.run(`taskset -c 0 grep Cpus_allowed_list /proc/self/status`), "Cpus_allowed_list:\t0")
	equal(t, b.run(`
		counts() { echo $(awk '/^(ctxt|processes|voluntary_ctxt_switches)/ { print $2 }' /proc/stat /proc/$$/status); }
		before=($(counts))
		for i in 1 2 3; do sleep 0.01; done
		after=($(counts))
		echo $((after[0] > before[0])) $((after[1] >= before[1] + 3)) $((after[2] > before[2]))`), "1 1 1")
}

func landlockHoldsInAFork(t *testing.T, b *box) {
	b.run("mkdir -p /tmp/open/deep /tmp/shut /w/open /w/shut /dev/shm/open && touch /tmp/{one,other} /w/{one,other} /tmp/shut/f")
	const allowed = "/tmp/open /tmp/one /w/open /w/one /dev/shm/open /etc/passwd /usr/share"
	restricted := b.start(ramet.Command{
		Argv:      append([]string{"python3", "-c", textOf(t, testdata+"/kernel/landlock.py")}, strings.Fields(allowed)...),
		StdinOpen: true,
	})
	b.awaitOutput(restricted, "restricted")
	// A rule follows its file through a rename, and through a copy from the image to the disk.
	b.run("mv /tmp/open /tmp/moved && mkdir /tmp/open && sudo touch /etc/passwd /usr/share/new")
	// The save evicts every inode that nothing holds.
	child := b.fork(1)[0]
	defer child.remove()

	var tries, want strings.Builder
	for _, try := range [][2]string{
		{"w /tmp/moved/deep/new", "ok"},
		{"w /tmp/open/new", "EACCES"},
		{"r /tmp/shut/f", "EACCES"},
		{"w /tmp/one", "ok"},
		{"w /tmp/other", "EACCES"},
		{"w /w/open/new", "ok"},
		{"w /w/shut/new", "EACCES"},
		{"w /w/one", "ok"},
		{"r /w/other", "EACCES"},
		{"w /dev/shm/open/new", "ok"},
		{"w /dev/shm/new", "EACCES"},
		{"r /etc/passwd", "ok"},
		{"r /etc/group", "EACCES"},
		{"r /usr/share/new", "ok"},
		{"r /proc/stat", "EACCES"},
	} {
		fmt.Fprintln(&tries, try[0])
		fmt.Fprintln(&want, try[0], try[1])
	}
	for _, each := range []*box{child, b} {
		must(t, each.process(restricted).Write(bounded(t), []byte(tries.String()+"end\n")))
		equal(t, each.finish(restricted).Stdout, "restricted\n"+want.String())
	}
}
