package gateway

import (
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/seccomp"

	"ramet/internal/sys/jail"
)

// allowedCalls let the gateway connect out over TCP and UDP, and ask for routes. It can neither listen nor make a Unix socket.
func allowedCalls() jail.Calls {
	is := func(value uintptr) seccomp.ValueMatcher { return seccomp.EqualTo(value) }
	socket := func(family, kind, protocol uintptr) seccomp.SyscallRule {
		return seccomp.PerArg{is(family), seccomp.MaskedEqual(0xf, kind), is(protocol)} // The other bits of the type are flags.
	}
	option := func(level, name uintptr) seccomp.SyscallRule {
		return seccomp.PerArg{seccomp.AnyValue{}, is(level), is(name)}
	}
	calls := jail.AnyArguments(
		unix.SYS_CONNECT, unix.SYS_SHUTDOWN, unix.SYS_GETSOCKNAME, unix.SYS_GETPEERNAME,
		unix.SYS_RECVMSG, unix.SYS_SENDMSG, // for the server's messages
		unix.SYS_WRITEV, // for packets
	)
	calls[unix.SYS_SOCKET] = seccomp.Or{
		socket(unix.AF_INET, unix.SOCK_STREAM, 0), socket(unix.AF_INET, unix.SOCK_DGRAM, 0),
		socket(unix.AF_INET6, unix.SOCK_STREAM, 0), socket(unix.AF_INET6, unix.SOCK_DGRAM, 0), // for resolvers and proxies
		socket(unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_ROUTE),
	}
	calls[unix.SYS_GETSOCKOPT] = seccomp.Or{option(unix.SOL_SOCKET, unix.SO_ERROR), option(unix.SOL_SOCKET, unix.SO_MEMINFO), option(unix.SOL_TCP, unix.TCP_INFO)}
	calls[unix.SYS_SETSOCKOPT] = seccomp.Or{
		option(unix.SOL_SOCKET, unix.SO_LINGER), option(unix.SOL_SOCKET, unix.SO_KEEPALIVE), option(unix.SOL_SOCKET, unix.SO_BROADCAST),
		option(unix.SOL_TCP, unix.TCP_NODELAY), option(unix.SOL_TCP, unix.TCP_KEEPIDLE), option(unix.SOL_TCP, unix.TCP_KEEPINTVL), option(unix.SOL_TCP, unix.TCP_KEEPCNT),
		option(unix.SOL_IPV6, unix.IPV6_V6ONLY),
	}
	return calls
}
