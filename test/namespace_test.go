package test

import (
	"errors"
	"os"
	"runtime"
	"strconv"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// hostNetworkVariable has the descriptor of the namespace that the tests came from.
const hostNetworkVariable = "RAMET_TEST_HOST_NETWORK"

var hostNetwork int

// leaveHostNetwork starts the tests again in a network namespace that has only a
// loopback device, so that nothing a server or a sandbox sends can leave.
func leaveHostNetwork() (err error) {
	if hostNetwork, err = strconv.Atoi(os.Getenv(hostNetworkVariable)); err == nil {
		unix.CloseOnExec(hostNetwork)
		for _, proxy := range []string{"http_proxy", "https_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"} {
			if value, ok := os.LookupEnv(proxy); ok {
				hostProxies[proxy], err = value, os.Unsetenv(proxy)
			}
		}
		return err
	}
	runtime.LockOSThread()
	host, err := unix.Open("/proc/thread-self/ns/net", unix.O_RDONLY, 0)
	if err := errors.Join(err, unix.Unshare(unix.CLONE_NEWNET)); err != nil {
		return err
	}
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	loopback, _ := unix.NewIfreq("lo")
	loopback.SetUint16(unix.IFF_UP)
	if err := errors.Join(err, unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, loopback)); err != nil {
		return err
	}
	return syscall.Exec("/proc/self/exe", os.Args, append(os.Environ(), hostNetworkVariable+"="+strconv.Itoa(host)))
}

var hostProxies = make(map[string]string)

// onHostNetwork is for building templates, which takes the host's package mirrors.
func onHostNetwork(build func() error) error {
	for name, value := range hostProxies {
		_ = os.Setenv(name, value)
		defer os.Unsetenv(name) //nolint:errcheck // The name is valid.
	}
	return inNamespace(hostNetwork, build)
}

// inNamespace runs a function on a thread in a network namespace. Its sockets and its children stay there.
func inNamespace(namespace int, run func() error) error {
	runtime.LockOSThread()
	own, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return err
	}
	defer own.Close()
	if err := unix.Setns(namespace, unix.CLONE_NEWNET); err != nil {
		return err
	}
	err = run()
	if err := unix.Setns(int(own.Fd()), unix.CLONE_NEWNET); err != nil {
		panic(err)
	}
	runtime.UnlockOSThread()
	return err
}

// newNamespace returns an empty network namespace, which ends with the test.
func newNamespace(t *testing.T) (namespace int) {
	own, err := os.Open("/proc/thread-self/ns/net")
	must(t, err)
	defer own.Close()
	must(t, inNamespace(int(own.Fd()), func() (err error) {
		if err = unix.Unshare(unix.CLONE_NEWNET); err == nil {
			namespace, err = unix.Open("/proc/thread-self/ns/net", unix.O_RDONLY|unix.O_CLOEXEC, 0)
		}
		return err
	}))
	t.Cleanup(func() { must(t, unix.Close(namespace)) })
	return namespace
}
