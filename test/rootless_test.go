package test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"ramet/internal/image/builtin"
	"ramet/internal/sys/cgroup"
	ramet "ramet/sdk/go"
)

// installForAll lays the build out as the tarball does, where any user can read it.
func installForAll(t *testing.T) (program string) {
	prefix, err := os.MkdirTemp("/var/tmp", "ramet-prefix-")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(prefix)) })
	must(t, exec.Command("sh", "-ec", `cd "$0"; install -D "$1" bin/ramet; mkdir -p share/ramet; cp -al "$2" share/ramet || cp -a "$2" share/ramet; chmod 755 . share share/ramet share/ramet/*`,
		prefix, binary, filepath.Dir(builtin.Base.Cached())).Run())
	return prefix + "/bin/ramet"
}

// delegate gives a user a cgroup, and returns a program that starts another in it.
func delegate(t *testing.T, uid int, program string) (name, wrapper string) {
	mounts, err := cgroup.FindMounts()
	must(t, err)
	name, wrapper = filepath.Base(filepath.Dir(filepath.Dir(program))), program+"-inside"
	script := "#!/bin/sh\n"
	for dir := range map[string]bool{mounts.Memory: true, mounts.CPU: true, mounts.CPUAccount: true, mounts.PIDs: true} {
		dir += "/" + name
		must(t, os.MkdirAll(dir+"/login", 0o755))
		t.Cleanup(func() {
			eventually(t, "the server has left nothing in "+dir, func() bool { return syscall.Rmdir(dir+"/login") != syscall.EBUSY && syscall.Rmdir(dir) == nil })
		})
		must(t, exec.Command("chown", "-R", itoa(uid), dir).Run())
		script += "echo $$ >" + dir + "/login/cgroup.procs\n"
	}
	must(t, os.WriteFile(wrapper, []byte(script+"exec setpriv --clear-groups --reuid "+itoa(uid)+" --regid "+itoa(uid)+" "+program+` "$@"`), 0o700))
	return name, wrapper
}

func TestWithoutRoot(t *testing.T) {
	onlyOnGVisor(t, "way to run without root")
	const uid = 54323
	program := installForAll(t)
	parent, inside := delegate(t, uid, program)
	s := newTestServer(t)
	must(t, os.Chown(s.dataDir, uid, uid))
	s.env, s.user = []string{"HOME=/nonexistent", "XDG_CACHE_HOME="}, &syscall.Credential{Uid: uid, Gid: uid}
	refusal := exec.Command(program, "serve", "--data", s.dataDir)
	refusal.Env, refusal.SysProcAttr = s.env, &syscall.SysProcAttr{Credential: s.user}
	said, _ := refusal.CombinedOutput()
	contains(t, string(said), "or pass --no-limits")

	use := func(restart func()) *box {
		restart()
		must(t, errorOf(s.CreateVolume(bounded(t), "shared", 16)))
		b := s.box(ramet.CreateOptions{CPUs: 1, MemoryMiB: 256, Mounts: []ramet.Mount{{Volume: "shared", Path: "/shared"}}})
		add := b.remember()
		add(b, "a")
		equal(t, b.run("cd /shared; mkdir -m 0 d; sudo touch d/f; sudo chown 5:5 d/f; echo x >d/f; stat -c '%U %a' d d/f; curl -s 192.168.0.1; echo $?"), "user 700\nuser 644\n7")
		s.kill()
		restart()
		equal(t, add(b.fork(1)[0], "b"), "ab")
		b.pause()
		equal(t, add(b, "c"), "ac")
		equal(t, b.exec(ramet.Command{Line: "exec python3 -c 'x = b\"x\" * (1 << 30)'"}).Outcome, ramet.OutOfMemory)
		refused(t, errorOf(s.Create(bounded(t), ramet.CreateOptions{Isolation: "microvm"})), ramet.InvalidArgument, "without root")
		dir := t.TempDir()
		must(t, os.WriteFile(dir+"/Dockerfile", []byte("FROM template:base\nRUN echo built >/tmp/f\n"), 0o600))
		equal(t, s.script(dir, "ramet template build own . >log 2>&1 || cat log; ramet run --template own cat /tmp/f; ramet template rm own"), "built")
		return b
	}
	use(func() { s.startBinary(program, "--no-limits") })
	s.shutDown()
	eventually(t, "its processes have ended", func() bool { return processesOfUser(uid) == nil })

	s.user = nil
	b := use(func() { s.startBinary(inside, "--cgroup-parent", parent) })
	resumed, err := s.Get(bounded(t), b.sandbox.ID)
	must(t, err)
	sentry := s.sentryOf(resumed.MachineID)
	contains(t, s.script("/", "cat $(find /sys/fs/cgroup/"+parent+" /sys/fs/cgroup/*/"+parent+" -path '*/"+resumed.MachineID+"/cpu.*' -name cpu.max -o -name cpu.cfs_quota_us 2>/dev/null)"), "100000")
	equal(t, []string{statusOf(sentry, "Seccomp"), statusOf(sentry, "CapPrm"), statusOf(sentry, "CapAmb")}, []string{"2", "0000000000000000", "0000000000000000"})
	contains(t, s.script(sentry+"/root", "echo *; touch f || true"), "proc sentry\ntouch: cannot touch 'f': Read-only")
	gateway := processesOf(s.dataDir, cgroup.Gateway)[0]
	equal(t, s.script(gateway, "ls root/; grep -h CapPrm task/*/status | sort -u"), "CapPrm:\t0000000000000000")
}

func processesOfUser(uid int) (dirs []string) {
	for _, dir := range glob("/proc/[0-9]*") {
		if strings.HasPrefix(statusOf(dir, "Uid"), itoa(uid)+"\t") && statusOf(dir, "State") != "Z (zombie)" {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}
