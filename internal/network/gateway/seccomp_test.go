package gateway

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"ramet/internal/sys/jail"
)

const filterProbe = "probe-the-filter"

func TestMain(m *testing.M) {
	if jail.StartedAs(filterProbe) {
		probeFilter()
		unix.Exit(0)
	}
	os.Exit(m.Run())
}

// probeFilter prints what became of some calls in the gateway's jail. None of them reaches outside the process.
func probeFilter() {
	if err := jail.Enter(jail.GatewayUID, allowedCalls()); err != nil {
		fmt.Println(err)
		return
	}
	// Each of these takes a new thread, which is the C library's in a build with cgo.
	var started sync.WaitGroup
	for range 20 {
		started.Add(1)
		go func() {
			runtime.LockOSThread()
			started.Done()
			select {}
		}()
	}
	started.Wait()
	socket := func(family, kind, protocol int) error {
		_, err := unix.Socket(family, kind, protocol)
		return err
	}
	tcp, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	fmt.Println("tcp:", err)
	_, openErr := unix.Open("/", unix.O_RDONLY, 0)
	_, mapErr := unix.Mmap(-1, 0, 4096, unix.PROT_READ|unix.PROT_EXEC, unix.MAP_PRIVATE|unix.MAP_ANON)
	_, _, cloneErr := unix.RawSyscall(unix.SYS_CLONE, unix.CLONE_SIGHAND, 0, 0) // The kernel would answer EINVAL.
	for name, err := range map[string]error{
		"open": openErr, "executable memory": mapErr, "a process": cloneErr, "exec": unix.Exec("/none", nil, nil), "unshare": unix.Unshare(0),
		"a Unix socket": socket(unix.AF_UNIX, unix.SOCK_STREAM, 0), "another netlink": socket(unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_NETFILTER),
		"another protocol": socket(unix.AF_INET, unix.SOCK_STREAM, unix.IPPROTO_SCTP), "bind": unix.Bind(-1, &unix.SockaddrInet4{}), "listen": unix.Listen(-1, 1),
		"another option": unix.SetsockoptInt(tcp, unix.SOL_SOCKET, unix.SO_REUSEPORT, 1),
	} {
		if !errors.Is(err, unix.ENOSYS) {
			fmt.Println(name, "passed the filter:", err)
		}
	}
}

func TestTheFilterAllowsOnlyWhatTheGatewayNeeds(t *testing.T) {
	output, err := exec.Command("/proc/self/exe", filterProbe, t.TempDir()).CombinedOutput()
	if string(output) != "tcp: <nil>\n" || err != nil {
		t.Errorf("%v: %s", err, output)
	}
}
