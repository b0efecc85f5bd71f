package test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"ramet/internal/network/egress"
	ramet "ramet/sdk/go"
)

var microVM = ramet.CreateOptions{Isolation: "microvm"}

// qemu returns the /proc directory of a sandbox's QEMU.
func (b *box) qemu() string {
	b.t.Helper()
	for _, dir := range processesOf(b.server.dataDir, "sandboxes/"+b.describe().MachineID) {
		if line, _ := os.ReadFile(dir + "/cmdline"); strings.HasPrefix(string(line), "ramet-qemu") {
			return dir
		}
	}
	b.t.Fatal("it has no QEMU")
	return ""
}

// These share a server, since a boot takes long under emulation. make test-vm runs all other tests on microVMs too.
func TestMicroVM(t *testing.T) {
	site := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(out, "outside") }))
	defer site.Close()
	outside := strings.Replace(site.Listener.Addr().String(), "127.0.0.1", egress.HostName, 1)
	flags := []string{"--isolation", "gvisor", "--pool", "0", "--egress-open", outside}
	s := startServerProcess(t, flags...)
	s.inMicroVM("state", func(t *testing.T, b *box) {
		microVMKeepsItsState(t, b, outside, func() { s.kill(); s.startProcess(flags...) })
	})
	s.inMicroVM("jail", qemuIsJailed)
	s.inMicroVM("choice", isolationIsChosen)
}

func TestMicroVMAtItsLimits(t *testing.T) {
	flags := []string{"--isolation", "gvisor", "--pool", "0"}
	s := startServerProcess(t, flags...)
	s.inMicroVM("full", fullMicroVMIsSaved)
	silence := 8 * time.Second * slowdown
	if accel == "kvm" { // Its trial must fit into a third of that.
		silence *= 3
	}
	must(t, s.stop())
	s.startProcess(append(flags, "--silence-limit", silence.String())...)
	s.inMicroVM("failures", failureEndsOneMicroVM)
}

// inMicroVM runs a subtest with a microVM of its own.
func (s *testServer) inMicroVM(name string, test func(*testing.T, *box)) {
	s.t.Run(name, func(t *testing.T) {
		b := s.box(microVM)
		b.t = t
		defer func() { _ = b.sandbox.Delete(bounded(t)) }() // It may have ended.
		test(t, b)
	})
}

func microVMKeepsItsState(t *testing.T, b *box, outside string, restart func()) {
	s := b.server
	files := s.volume("shared", 8)
	must(t, errorOf(b.sandbox.SetMounts(bounded(t), ramet.Mount{Volume: "shared", Path: "/v"})))
	contains(t, b.run("uname -r"), "cloud-amd64")
	add := b.remember()
	add(b, "a")
	b.run("echo one >file")
	b.serveApp("127.0.0.1", 8000, nil)
	before := b.snapshot("")

	identities := map[string]bool{}
	children := b.fork(2)
	for _, each := range append(children, b) {
		id := each.sandbox.ID
		equal(t, []string{add(each, id), each.run("hostname >>file; hostname >>/v/names; cat file")}, []string{"a" + id, "one\n" + id})
		for value := range strings.Lines(each.run("cat /proc/sys/kernel/random/boot_id; od -An -N8 -tx8 /dev/urandom")) {
			identities[value] = true
		}
		contains(t, read(t, files, "names"), id)
	}
	equal(t, len(identities), 6)
	children[1].remove()

	child := children[0]
	defer child.remove()
	child.pause()
	restart()
	equal(t, []string{add(b, ""), add(child, "")}, []string{"a" + b.sandbox.ID, "a" + child.sandbox.ID})
	visitor := child.visit(8000, nil)
	equal(t, visitor.get("/", visitor.token()...)[:3], "200")
	equal(t, child.run("curl -sS "+outside), "outside")
	equal(t, child.diff(ramet.Ref{Snapshot: before.ID}), []string{"c file"})
	child.run("sudo rm -r /etc/apt; echo one >file")
	must(t, errorOf(b.sandbox.Merge(bounded(t), child.sandbox.Now(), ramet.MergeOptions{})))
	b.fails("test -e /etc/apt")
	must(t, errorOf(b.sandbox.RollBack(bounded(t), before.ID)))
	equal(t, []string{add(b, ""), b.run("cat file")}, []string{"a", "one"})
}

// A save holds the written memory twice for a moment, which the host's limit must allow, each time.
func fullMicroVMIsSaved(t *testing.T, b *box) {
	const check = "len(held) >> 20, set(held[::4096])"
	b.python("held = bytearray(b'a') * (900 << 20)")
	child := b.fork(1)[0]
	defer child.remove()
	b.python("held[::4096] = b'b' * (len(held) // 4096)")
	b.pause()
	equal(t, []string{child.python(check), b.python(check)}, []string{"(900, {97})", "(900, {98})"})
}

func qemuIsJailed(t *testing.T, b *box) {
	b.run("echo data >file")
	child := b.fork(1)[0]
	defer child.remove()
	qemu := child.qemu()
	for field, want := range map[string]string{"Seccomp": "2", "NoNewPrivs": "1", "CapEff": "0000000000000000", "CapPrm": "0000000000000000", "Groups": ""} {
		equal(t, field+" "+statusOf(qemu, field), field+" "+want)
	}
	uid := statusOf(qemu, "Uid")
	equal(t, strings.HasPrefix(uid, "0\t") || uid == statusOf(b.qemu(), "Uid"), false)
	for _, kind := range []string{"net", "pid", "ipc", "mnt"} {
		theirs, err := os.Readlink(qemu + "/ns/" + kind)
		must(t, err)
		ours, _ := os.Readlink("/proc/self/ns/" + kind)
		equal(t, theirs == ours, false)
	}
	equal(t, glob(qemu+"/root/etc/*"), []string{qemu + "/root/etc/mke2fs.conf"})
	equal(t, os.WriteFile(qemu+"/root/new", nil, 0o600) != nil, true)

	// It holds no layer, and what it has mapped of them cannot be written, even by the host's root.
	isLayer := func(name string) bool {
		return strings.Contains(name, "memfd:ramet-") || strings.Contains(name, b.server.dataDir+"/scratch")
	}
	equal(t, slices.ContainsFunc(openDescriptors(itoa(pidOf(qemu))), isLayer), false)
	mapped := 0
	for _, name := range glob(qemu + "/map_files/*") {
		if target, _ := os.Readlink(name); isLayer(target) {
			mapped++
			layer, err := os.OpenFile(name, os.O_WRONLY, 0)
			if err == nil {
				_, err = layer.WriteAt([]byte{1}, 0)
				must(t, layer.Close())
			}
			equal(t, err != nil, true)
		}
	}
	equal(t, mapped > 0, true)
}

func isolationIsChosen(t *testing.T, b *box) {
	s, ctx := b.server, bounded(t)
	tenant := s.tenant()
	kindOf := func(options ramet.CreateOptions) string {
		sandbox, err := tenant.Create(ctx, options)
		must(t, err)
		defer func() { must(t, sandbox.Delete(ctx)) }()
		result, err := sandbox.Run(ctx, "uname -r")
		must(t, err)
		equal(t, strings.Contains(result.Stdout, "cloud-amd64"), sandbox.Isolation == "microvm")
		return sandbox.Isolation
	}
	must(t, errorOf(tenant.Build(ctx, "real", ramet.BuildOptions{From: "template:base", TemplateSettings: ramet.TemplateSettings{Isolation: "microvm"}})))
	equal(t, []string{kindOf(usual), kindOf(ramet.CreateOptions{Template: "real"})}, []string{"gvisor", "microvm"})
	s.script("/", "ramet quota tenant --isolation microvm")
	equal(t, []string{kindOf(usual), kindOf(ramet.CreateOptions{Isolation: "gvisor"})}, []string{"microvm", "gvisor"})

	saved, other := b.snapshot("").ID, s.box(usual)
	defer other.remove()
	refused(t, errorOf(s.Create(ctx, ramet.CreateOptions{Snapshot: saved, Isolation: "gvisor"})), ramet.InvalidArgument, "isolation: is microvm")
	refused(t, errorOf(other.sandbox.RollBack(ctx, saved)), ramet.InvalidArgument, "isolation: is microvm")
	refused(t, errorOf(b.sandbox.RollBack(ctx, other.snapshot("").ID)), ramet.InvalidArgument, "isolation: is gvisor")
	refused(t, errorOf(s.Create(ctx, ramet.CreateOptions{Snapshot: saved, DiskMiB: 1024, FilesOnly: true})), ramet.InvalidArgument, "can only grow")
	refused(t, errorOf(b.sandbox.Resize(ctx, ramet.Size{CPUs: 1})), ramet.InvalidArgument, "cpus: cannot change in a microVM")
	refused(t, errorOf(b.sandbox.Resize(ctx, ramet.Size{MemoryMiB: 2048})), ramet.InvalidArgument, "memory_mib: cannot change in a microVM")
}

func failureEndsOneMicroVM(t *testing.T, neighbour *box) {
	s := neighbour.server
	signal := func(number syscall.Signal) func(*box) {
		return func(b *box) { must(t, syscall.Kill(pidOf(b.qemu()), number)) }
	}
	asRoot := func(line string) func(*box) {
		return func(b *box) { _, _ = b.sandbox.Exec(bounded(t), ramet.Command{Line: line, User: "root"}) }
	}
	for cause, harm := range map[string]func(*box){
		"its QEMU ended with signal: killed": signal(syscall.SIGKILL),
		"stopped answering":                  signal(syscall.SIGSTOP),
		"its kernel panicked":                asRoot("echo c >/proc/sysrq-trigger"),
		"shut down from inside":              asRoot("echo b >/proc/sysrq-trigger"),
	} {
		b := s.box(microVM)
		exit, err := b.sandbox.Stream(bounded(t), ramet.Command{Line: "sleep 1000"}, ramet.Streams{Started: func(*ramet.Process) { harm(b) }})
		equal(t, []any{exit.Outcome, err}, []any{ramet.SandboxLost, nil})
		contains(t, s.awaitEnd(b.sandbox.ID).EndDetail, cause)
		eventually(t, "nothing of it is left", func() bool { return !slices.Contains(machinesOf(s.dataDir), b.sandbox.ID) })
		equal(t, neighbour.run("echo fine"), "fine")
	}
}

func TestMicroVMIsRefusedWithoutKVM(t *testing.T) {
	s := newTestServer(t)
	hiding := t.TempDir() + "/ramet"
	must(t, os.WriteFile(hiding, []byte(`#!/bin/sh
exec unshare --mount sh -ec '[ ! -e /dev/kvm ] || mount --bind /dev/null /dev/kvm; exec "$0" "$@"' '`+binary+`' "$@"`), 0o700))
	output, err := exec.Command(hiding, "serve", "--data", s.dataDir, "--listen", "127.0.0.1:0", "--isolation", "microvm").CombinedOutput()
	equal(t, err != nil, true)
	contains(t, string(output), "no /dev/kvm")

	s.startBinary(hiding, "--isolation", "gvisor", "--microvm-accel", "kvm")
	refused(t, errorOf(s.Create(bounded(t), microVM)), ramet.InvalidArgument, "--microvm-accel=tcg")
	refused(t, errorOf(s.Create(bounded(t), ramet.CreateOptions{Template: "docker", Isolation: "microvm"})), ramet.InvalidArgument, "no /dev/kvm")
	equal(t, s.script("/", "ramet ls --json"), "[]")
}
