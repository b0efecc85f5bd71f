//go:build docker

package test

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	ramet "ramet/sdk/go"
)

// The host that Docker's flags speak of is the sandbox. The test looks only for a file, a process and a port that it has set up itself.
func TestDockerPrivilegedContainerStaysInItsSandbox(t *testing.T) {
	onlyOnGVisor(t, "sentry")
	s := startDockerServer(t)
	marker := filepath.Join(t.TempDir(), "marker")
	must(t, os.WriteFile(marker, nil, 0o644))
	sleeper := exec.Command("sleep", "31337")
	must(t, sleeper.Start())
	stopWithTest(t, sleeper)
	listener, err := net.Listen("tcp4", ":0")
	must(t, err)
	defer listener.Close()
	port := itoa(listener.Addr().(*net.TCPAddr).Port)

	b := s.dockerBox(ramet.CreateOptions{Network: only(registryHost)})
	sentry := s.sentryOf(b.sandbox.ID)
	confinement := func() []string {
		return []string{statusOf(sentry, "CapEff"), statusOf(sentry, "NoNewPrivs"), statusOf(sentry, "Seccomp"), textOf(t, sentry+"/mountinfo")}
	}
	before := confinement()
	b.run("echo sandbox >own")
	b.run("docker run -d --name box --privileged --pid host --network host -v /:/host " + busyboxImage + " sleep 10000")
	inside := func(line string) ramet.Result {
		return b.exec(ramet.Command{Argv: []string{"docker", "exec", "box", "sh", "-c", line}})
	}

	equal(t, inside("mount -t tmpfs tmpfs /tmp && cat /host/home/user/own").Stdout, "sandbox\n")
	for _, root := range []string{"/host", "/proc/1/root"} {
		contains(t, inside("ls "+root+marker).Stderr, "No such file or directory")
	}
	equal(t, inside("ps -o args | grep -cx -e 'sleep 10000' -e 'sleep 31337'").Stdout, "1\n")
	equal(t, inside("find /dev -type b -o -name kvm -o -name mem").Stdout, "")
	for _, address := range []string{"127.0.0.1 " + port, hostAddress + " " + port, siteB + " 80"} {
		contains(t, inside("nc -w 30 "+address+" </dev/null").Stderr, "can't connect")
	}
	equal(t, s.internet.saw("tcp "+siteB), nil)
	equal(t, confinement(), before)
}
