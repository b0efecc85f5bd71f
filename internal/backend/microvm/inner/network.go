package inner

import (
	"errors"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"ramet/internal/guest"
)

// setUpNetwork needs no ARP, since the vmm takes every frame.
func setUpNetwork() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(socket), "network")
	defer file.Close()
	set := func(name string, request uint, fill func(*unix.Ifreq)) error {
		ifreq, _ := unix.NewIfreq(name) // The names are short.
		fill(ifreq)
		return unix.IoctlIfreq(socket, request, ifreq)
	}
	address := func(bytes []byte) func(*unix.Ifreq) {
		return func(ifreq *unix.Ifreq) { _ = ifreq.SetInet4Addr(bytes) } // It has four bytes.
	}
	anywhere := unix.RawSockaddrInet4{Family: unix.AF_INET}
	route := struct { // an rtentry
		_                          uint64
		destination, gateway, mask unix.RawSockaddrInet4
		flags                      uint16
		_                          [62]byte
	}{destination: anywhere, gateway: unix.RawSockaddrInet4{Family: unix.AF_INET, Addr: guest.GatewayAddress}, mask: anywhere, flags: unix.RTF_UP | unix.RTF_GATEWAY}
	return errors.Join(
		write("/proc/sys/net/ipv6/conf/eth0/disable_ipv6", "1"),
		set("lo", unix.SIOCSIFFLAGS, func(ifreq *unix.Ifreq) { ifreq.SetUint16(unix.IFF_UP) }),
		set("eth0", unix.SIOCSIFADDR, address(guest.Address[:])),
		set("eth0", unix.SIOCSIFNETMASK, address([]byte{255, 255, 255, 256 - 1<<(32-guest.PrefixLength)})),
		set("eth0", unix.SIOCSIFFLAGS, func(ifreq *unix.Ifreq) { ifreq.SetUint16(unix.IFF_UP | unix.IFF_NOARP) }),
		ioctl(file, unix.SIOCADDRT, unsafe.Pointer(&route)),
	)
}
