package proc

import (
	"math"
	"path"
	"strconv"

	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/inet"
	"gvisor.dev/gvisor/pkg/sentry/socket/netstack"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
)

// maxSocketBuffer bounds the sizes that may be set, since the buffers are on the sentry's heap.
const maxSocketBuffer = 128 << 20

// netSettings returns the settings in a directory of /proc/sys/net.
func netSettings(s *netstack.Stack, dir string) map[string]netSetting {
	switch dir {
	case "core":
		return coreSettings(s)
	case "ipv4":
		return ipv4Settings(s)
	case "ipv6":
		return map[string]netSetting{
			"auto_flowlabels":  fixedSetting("1"),
			"bindv6only":       fixedSetting("0"),
			"ip6frag_time":     fixedSetting("60"),
			"ip_nonlocal_bind": fixedSetting("0"),
		}
	case "netfilter":
		return map[string]netSetting{"nf_conntrack_max": fixedSetting(strconv.Itoa(stack.MaxTrackedConnections))}
	}
	switch path.Dir(dir) {
	case "ipv4/conf":
		return ipv4DeviceSettings(s, path.Base(dir))
	case "ipv6/conf":
		return ipv6DeviceSettings(s, path.Base(dir))
	}
	return nil
}

func coreSettings(s *netstack.Stack) map[string]netSetting {
	type (
		receive = tcpip.ReceiveBufferSizeOption
		send    = tcpip.SendBufferSizeOption
	)
	return map[string]netSetting{
		"default_qdisc": fixedSetting("pfifo_fast"),
		"message_burst": fixedSetting("10"),
		"message_cost":  fixedSetting("5"),
		"optmem_max":    fixedSetting("0"),
		"rmem_default":  bufferSetting(s, func(sizes *receive) *int { return &sizes.Default }),
		"rmem_max":      bufferSetting(s, func(sizes *receive) *int { return &sizes.Max }),
		"somaxconn":     storedSetting(&s.Settings.MaxBacklog, netstack.DefaultMaxBacklog, 1<<20),
		"wmem_default":  bufferSetting(s, func(sizes *send) *int { return &sizes.Default }),
		"wmem_max":      bufferSetting(s, func(sizes *send) *int { return &sizes.Max }),
	}
}

// bufferSetting is one field of an option of the stack.
func bufferSetting[Option any](s *netstack.Stack, field func(*Option) *int) netSetting {
	read := func() *Option {
		sizes := new(Option)
		_ = s.Stack.Option(sizes) // The stack knows both.
		return sizes
	}
	get := func() int { return *field(read()) }
	return numberSetting(1, maxSocketBuffer, get, func(_ context.Context, size int) error {
		sizes := read()
		*field(sizes) = size
		return stackError(s.Stack.SetOption(*sizes))
	})
}

func ipv4Settings(s *netstack.Stack) map[string]netSetting {
	const mostSeconds, mostProbes = math.MaxInt16, math.MaxInt8
	return map[string]netSetting{
		"ip_default_ttl":                   ttlSetting(s),
		"ip_forward":                       forwardingSetting(s, header.IPv4ProtocolNumber, "all"),
		"ip_local_port_range":              portRangeSetting(s),
		"ip_local_reserved_ports":          fixedSetting(),
		"ip_no_pmtu_disc":                  fixedSetting("1"),
		"ip_nonlocal_bind":                 fixedSetting("0"),
		"ip_unprivileged_port_start":       fixedSetting("0"),
		"ipfrag_time":                      fixedSetting("30"),
		"ping_group_range":                 fixedSetting("0", "2147483647"),
		"tcp_allowed_congestion_control":   fixedSetting("reno cubic"),
		"tcp_available_congestion_control": fixedSetting("reno cubic"),
		"tcp_base_mss":                     fixedSetting("1280"),
		"tcp_congestion_control":           congestionSetting(s),
		"tcp_dsack":                        fixedSetting("0"),
		"tcp_early_retrans":                fixedSetting("0"),
		"tcp_fack":                         fixedSetting("0"),
		"tcp_fastopen":                     fixedSetting("0"),
		"tcp_fastopen_key":                 fixedSetting(),
		"tcp_fin_timeout":                  tcpSeconds[tcpip.TCPLingerTimeoutOption](s, 120),
		"tcp_invalid_ratelimit":            fixedSetting("500"),
		"tcp_keepalive_intvl":              storedSetting(&s.Settings.KeepaliveInterval, 75, mostSeconds),
		"tcp_keepalive_probes":             storedSetting(&s.Settings.KeepaliveProbes, 9, mostProbes),
		"tcp_keepalive_time":               storedSetting(&s.Settings.KeepaliveTime, 7200, mostSeconds),
		"tcp_moderate_rcvbuf":              tcpSwitch[tcpip.TCPModerateReceiveBufferOption](s),
		"tcp_mtu_probing":                  fixedSetting("0"),
		"tcp_no_metrics_save":              fixedSetting("1"),
		"tcp_probe_interval":               fixedSetting("0"),
		"tcp_probe_threshold":              fixedSetting("0"),
		"tcp_recovery":                     tcpNumber[tcpip.TCPRecovery](s, 0, 7),
		"tcp_retries1":                     fixedSetting("3"),
		"tcp_retries2":                     tcpNumber[tcpip.TCPMaxRetriesOption](s, 0, math.MaxUint8),
		"tcp_rfc1337":                      fixedSetting("1"),
		"tcp_rmem":                         tcpBufferSetting(s.TCPReceiveBufferSize, s.SetTCPReceiveBufferSize),
		"tcp_sack":                         tcpSwitch[tcpip.TCPSACKEnabled](s),
		"tcp_slow_start_after_idle":        fixedSetting("1"),
		"tcp_syn_retries":                  tcpNumber[tcpip.TCPSynRetriesOption](s, 1, mostProbes),
		"tcp_synack_retries":               fixedSetting("5"),
		"tcp_syncookies":                   fixedSetting("1"),
		"tcp_timestamps":                   fixedSetting("1"),
		"tcp_tw_reuse":                     tcpNumber[tcpip.TCPTimeWaitReuseOption](s, 0, 2),
		"tcp_wmem":                         tcpBufferSetting(s.TCPSendBufferSize, s.SetTCPSendBufferSize),
	}
}

func ttlSetting(s *netstack.Stack) netSetting {
	get := func() int {
		var ttl tcpip.DefaultTTLOption
		_ = s.Stack.NetworkProtocolOption(header.IPv4ProtocolNumber, &ttl) // IPv4 knows it.
		return int(ttl)
	}
	return numberSetting(1, math.MaxUint8, get, func(_ context.Context, number int) error {
		ttl := tcpip.DefaultTTLOption(number)
		return stackError(s.Stack.SetNetworkProtocolOption(header.IPv4ProtocolNumber, &ttl))
	})
}

func portRangeSetting(s *netstack.Stack) netSetting {
	get := func() []int {
		first, last := s.PortRange()
		return []int{int(first), int(last)}
	}
	return numbersSetting(1, math.MaxUint16, get, func(_ context.Context, ports []int) error {
		return s.SetPortRange(uint16(ports[0]), uint16(ports[1]))
	})
}

func congestionSetting(s *netstack.Stack) netSetting {
	return netSetting{
		get: func() string { return string(getTCP[tcpip.CongestionControlOption](s)) },
		set: func(_ context.Context, words []string) error {
			if len(words) != 1 {
				return linuxerr.EINVAL
			}
			return setTCP(s, tcpip.CongestionControlOption(words[0]))
		},
	}
}

func tcpBufferSetting(read func() (inet.TCPBufferSize, error), write func(inet.TCPBufferSize) error) netSetting {
	get := func() []int {
		sizes, _ := read() // TCP knows both.
		return []int{sizes.Min, sizes.Default, sizes.Max}
	}
	return numbersSetting(1, maxSocketBuffer, get, func(_ context.Context, sizes []int) error {
		return write(inet.TCPBufferSize{Min: sizes[0], Default: sizes[1], Max: sizes[2]})
	})
}

// ipv4DeviceSettings takes the name of a device, "all" or "default".
func ipv4DeviceSettings(s *netstack.Stack, device string) map[string]netSetting {
	settings := map[string]netSetting{
		"accept_redirects": fixedSetting("0"),
		"forwarding":       forwardingSetting(s, header.IPv4ProtocolNumber, device),
		"rp_filter":        fixedSetting("0"),
		"send_redirects":   fixedSetting("0"),
	}
	if device != "all" && device != "default" {
		return settings
	}
	isOn := func() bool {
		on, _ := s.GetAllowExternalLoopbackTraffic(header.IPv4ProtocolNumber) // IPv4 knows it.
		return on
	}
	settings["route_localnet"] = switchSetting(isOn, func(_ context.Context, on bool) error {
		return s.SetAllowExternalLoopbackTraffic(header.IPv4ProtocolNumber, on)
	})
	return settings
}

func ipv6DeviceSettings(s *netstack.Stack, device string) map[string]netSetting {
	settings := map[string]netSetting{
		"accept_dad":   fixedSetting("0"),
		"accept_ra":    fixedSetting("0"),
		"disable_ipv6": disableIPv6Setting(s, device),
		"forwarding":   forwardingSetting(s, header.IPv6ProtocolNumber, device),
	}
	if device == "all" {
		settings["keep_addr_on_down"] = switchSetting(s.IPv6KeepAddrOnDown, func(_ context.Context, on bool) error {
			return s.SetIPv6KeepAddrOnDown(on)
		})
	}
	return settings
}

func forwardingSetting(s *netstack.Stack, protocol tcpip.NetworkProtocolNumber, device string) netSetting {
	switch device {
	case "all":
		// The loopback device stands for all, since "default" can be set alone.
		isOn := forwardsOn(s, protocol, "lo")
		return switchSetting(isOn, func(_ context.Context, on bool) error { return s.SetForwarding(protocol, on) })
	case "default":
		isOn := func() bool { return s.Stack.DefaultForwarding(protocol) }
		return switchSetting(isOn, func(_ context.Context, on bool) error {
			s.Stack.SetDefaultForwarding(protocol, on)
			return nil
		})
	}
	return switchSetting(forwardsOn(s, protocol, device), func(_ context.Context, on bool) error {
		_, err := s.Stack.SetNICForwarding(s.Stack.NICByName(device), protocol, on)
		return stackError(err)
	})
}

func forwardsOn(s *netstack.Stack, protocol tcpip.NetworkProtocolNumber, device string) func() bool {
	return func() bool {
		on, _ := s.Stack.NICForwarding(s.Stack.NICByName(device), protocol) // A device that is gone does not.
		return on
	}
}

func disableIPv6Setting(s *netstack.Stack, device string) netSetting {
	const protocol = header.IPv6ProtocolNumber
	switch device {
	case "all":
		isDisabled := func() bool {
			enabled, _ := s.Stack.GlobalNetworkProtocolEnabled(protocol)
			return !enabled
		}
		return switchSetting(isDisabled, func(ctx context.Context, disabled bool) error {
			for _, id := range s.InterfaceIDs() {
				_ = s.SetIPv6Disabled(ctx, tcpip.NICID(id), disabled) // The device may have gone.
			}
			return stackError(s.Stack.SetGlobalNetworkProtocolEnabled(protocol, !disabled))
		})
	case "default":
		isDisabled := func() bool {
			enabled, _ := s.Stack.DefaultNetworkProtocolEnabled(protocol)
			return !enabled
		}
		return switchSetting(isDisabled, func(_ context.Context, disabled bool) error {
			return stackError(s.Stack.SetDefaultNetworkProtocolEnabled(protocol, !disabled))
		})
	}
	id := s.Stack.NICByName(device)
	isDisabled := func() bool { return s.IPv6Disabled(id) }
	return switchSetting(isDisabled, func(ctx context.Context, disabled bool) error { return s.SetIPv6Disabled(ctx, id, disabled) })
}
