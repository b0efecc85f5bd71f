package netstack

import (
	"encoding/binary"
	"math"
	"slices"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/sentry/inet"
	"gvisor.dev/gvisor/pkg/sentry/socket"
	"gvisor.dev/gvisor/pkg/syserr"
	"gvisor.dev/gvisor/pkg/tcpip/header"
)

// packetName returns the name of a packet socket. Programs such as arping take their own hardware address from it.
func (s *sock) packetName() (linux.SockAddr, uint32, *syserr.Error) {
	bound, err := s.Endpoint.GetLocalAddress()
	if err != nil {
		return nil, 0, syserr.TranslateNetstackError(err)
	}
	device := s.namespace.Stack().Interfaces()[int32(bound.NIC)]
	name := &linux.SockAddrLink{
		Family:          linux.AF_PACKET,
		Protocol:        socket.Htons(bound.Port),
		InterfaceIndex:  int32(bound.NIC),
		ARPHardwareType: device.DeviceType,
		HardwareAddrLen: header.EthernetAddressSize,
	}
	copy(name.HardwareAddr[:], device.Addr)
	return name, uint32(name.SizeBytes()), nil
}

// putDeviceAddress answers SIOCGIFADDR, SIOCGIFDSTADDR or SIOCGIFBRDADDR from a device's first IPv4 address.
func putDeviceAddress(answer *linux.IFReq, request int, flags uint32, addresses []inet.InterfaceAddr) *syserr.Error {
	first := slices.IndexFunc(addresses, func(address inet.InterfaceAddr) bool { return address.Family == linux.AF_INET })
	if first < 0 {
		return syserr.ErrAddressNotAvailable
	}
	address := binary.BigEndian.Uint32(addresses[first].Addr)
	if request == linux.SIOCGIFBRDADDR {
		address |= math.MaxUint32 >> addresses[first].PrefixLen
	}
	if request == linux.SIOCGIFBRDADDR && flags&linux.IFF_BROADCAST == 0 {
		address = 0
	}
	clear(answer.Data[:])
	binary.NativeEndian.PutUint16(answer.Data[:], linux.AF_INET)
	binary.BigEndian.PutUint32(answer.Data[4:], address)
	return nil
}
