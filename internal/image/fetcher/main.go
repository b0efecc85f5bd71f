package fetcher

import (
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/debug"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/seccomp"

	"ramet/internal/image/layerdata"
	"ramet/internal/storage/chunkstore"
	"ramet/internal/sys/host"
	"ramet/internal/sys/jail"
)

const command = "internal-fetcher"

// These are the paths inside the fetcher's jail.
const (
	jailedImages = "/images"
	jailedStore  = "/store"
)

// MemoryBytes is the kernel's limit for the fetcher. It is only a backstop, and also counts the cached pages that the fetcher has written.
const MemoryBytes = 2 << 30

// RunIfAsked does not return if this process was started as a fetcher.
func RunIfAsked() {
	if !jail.StartedAs(command) {
		return
	}
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "fetcher:", err)
		unix.Exit(1)
	}
	unix.Exit(0)
}

func run() error {
	signal.Ignore(unix.SIGPIPE) // The standard output breaks when the server ends.
	// The next server finds this process by its lock on the log.
	if err := unix.FcntlFlock(os.Stderr.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}); err != nil {
		return fmt.Errorf("another fetcher is running: %w", err)
	}
	server := newMessageReader(os.Stdin)
	var given settings
	if err := server.read(&given); err != nil {
		return err
	}
	store, err := enterJail(given)
	if err != nil {
		return err
	}
	debug.SetGCPercent(400) // The heap is small, and each chunk passes through it twice.
	debug.SetMemoryLimit(MemoryBytes / 4)

	reports := make(chan Report, maxUnsentReports)
	reports <- Report{}
	go writeReports(reports, os.Stdout)
	f := newFetcher(jailedImages, store, given.Store.SealingKey, reports)
	f.diskLeft = host.Meter{DataDir: filepath.Join(jailedImages, layerdata.ContentRoot)}.DiskLeft
	if err := f.serveAll(); err != nil {
		return err
	}
	for {
		var notice Notice
		if err := server.read(&notice); err != nil {
			f.awaitLastReader()
			return nil
		}
		f.take(notice)
	}
}

func writeReports(reports <-chan Report, server io.Writer) {
	encoder := json.NewEncoder(server)
	for report := range reports {
		_ = encoder.Encode(report) // The server may have gone.
	}
}

// enterJail leaves the process with the images, of which it can change only the content, and with the store.
func enterJail(given settings) (chunkstore.ObjectStore, error) {
	for name, value := range given.Env {
		_ = os.Setenv(name, value) // The server's own environment has it, so it is valid.
	}
	net.DefaultResolver.PreferGo = true
	_, _ = x509.SystemCertPool() // This reads the roots while their files are there. Without any, only TLS fails.

	options := given.Store.S3
	options.NoRetries = true
	if filepath.IsAbs(given.Store.Location) {
		if err := jail.EnterWithFiles(given.mounts(), fileCalls()); err != nil {
			return nil, err
		}
		return chunkstore.OpenObjectStore("the store", jailedStore, options)
	}
	store, err := chunkstore.OpenObjectStore("the store", given.Store.Location, options)
	if err != nil {
		return nil, err
	}
	return store, jail.EnterWithFiles(given.mounts(), withNetworkCalls(fileCalls()))
}

// mounts returns all that the fetcher sees of the host's files.
func (s settings) mounts() []jail.Mount {
	mounts := []jail.Mount{
		{Source: s.ImagesDir, Target: jailedImages},
		{Source: filepath.Join(s.ImagesDir, layerdata.ContentRoot), Target: filepath.Join(jailedImages, layerdata.ContentRoot), IsWritable: true},
	}
	if filepath.IsAbs(s.Store.Location) {
		return append(mounts, jail.Mount{Source: s.Store.Location, Target: jailedStore})
	}
	for _, file := range []string{"/etc/resolv.conf", "/etc/hosts", "/etc/nsswitch.conf"} {
		if _, err := os.Stat(file); err == nil {
			mounts = append(mounts, jail.Mount{Source: file, Target: file})
		}
	}
	return mounts
}

// fileCalls can neither remove nor rename a file, nor change its size, mode or owner.
func fileCalls() jail.Calls {
	calls := jail.AnyArguments(
		unix.SYS_FSTAT, unix.SYS_NEWFSTATAT, unix.SYS_STATFS, unix.SYS_GETDENTS64,
		unix.SYS_PREAD64, unix.SYS_PWRITE64, unix.SYS_FSYNC, unix.SYS_FDATASYNC, unix.SYS_FLOCK,
	)
	anything := seccomp.AnyValue{}
	const setID = unix.S_ISUID | unix.S_ISGID
	calls[unix.SYS_OPENAT] = seccomp.PerArg{anything, anything, seccomp.MaskedEqual(unix.O_TRUNC, 0), seccomp.MaskedEqual(setID, 0)}
	return calls
}

// withNetworkCalls adds what it takes to connect out over TCP and UDP.
func withNetworkCalls(calls jail.Calls) jail.Calls {
	for _, number := range []uintptr{unix.SYS_CONNECT, unix.SYS_GETSOCKNAME, unix.SYS_GETPEERNAME, unix.SYS_UNAME} {
		calls[number] = seccomp.MatchAll{}
	}
	var sockets seccomp.Or
	for _, family := range []uintptr{unix.AF_INET, unix.AF_INET6} {
		for _, kind := range []uintptr{unix.SOCK_STREAM, unix.SOCK_DGRAM} {
			// The other bits of the type are flags.
			sockets = append(sockets, seccomp.PerArg{seccomp.EqualTo(family), seccomp.MaskedEqual(0xf, kind), seccomp.EqualTo(0)})
		}
	}
	calls[unix.SYS_SOCKET] = sockets
	option := func(level, name uintptr) seccomp.SyscallRule {
		return seccomp.PerArg{seccomp.AnyValue{}, seccomp.EqualTo(level), seccomp.EqualTo(name)}
	}
	calls[unix.SYS_GETSOCKOPT] = option(unix.SOL_SOCKET, unix.SO_ERROR)
	calls[unix.SYS_SETSOCKOPT] = seccomp.Or{
		option(unix.SOL_SOCKET, unix.SO_KEEPALIVE), option(unix.SOL_SOCKET, unix.SO_BROADCAST), option(unix.SOL_IPV6, unix.IPV6_V6ONLY),
		option(unix.SOL_TCP, unix.TCP_NODELAY), option(unix.SOL_TCP, unix.TCP_KEEPIDLE), option(unix.SOL_TCP, unix.TCP_KEEPINTVL), option(unix.SOL_TCP, unix.TCP_KEEPCNT),
	}
	return calls
}
