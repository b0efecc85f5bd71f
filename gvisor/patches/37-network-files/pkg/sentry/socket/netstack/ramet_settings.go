package netstack

import (
	gocontext "context"
	"time"

	"gvisor.dev/gvisor/pkg/atomicbitops"
	"gvisor.dev/gvisor/pkg/sentry/inet"
	"gvisor.dev/gvisor/pkg/sentry/socket"
	"gvisor.dev/gvisor/pkg/state"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
)

// Settings has those of a namespace's sysctls for which the stack has no option. Zero stands for the default.
type Settings struct {
	MaxBacklog atomicbitops.Int32
	// KeepaliveTime and KeepaliveInterval are in seconds.
	KeepaliveTime     atomicbitops.Int32
	KeepaliveInterval atomicbitops.Int32
	KeepaliveProbes   atomicbitops.Int32
}

// DefaultMaxBacklog is the default of net.core.somaxconn.
const DefaultMaxBacklog = 4096

// MaxBacklog returns the most that listen allows.
func (s *Stack) MaxBacklog() uint32 {
	if set := s.Settings.MaxBacklog.Load(); set != 0 {
		return uint32(set)
	}
	return DefaultMaxBacklog
}

// applySettings gives a new socket the defaults of its namespace.
func applySettings(namespace *inet.Namespace, endpoint tcpip.Endpoint) {
	connection, isTCP := endpoint.(*tcp.Endpoint)
	s, isNetstack := namespace.Stack().(*Stack)
	if !isTCP || !isNetstack {
		return
	}
	// None of these can fail, since the values were checked when they were written.
	if seconds := s.Settings.KeepaliveTime.Load(); seconds != 0 {
		idle := tcpip.KeepaliveIdleOption(time.Duration(seconds) * time.Second)
		_ = connection.SetSockOpt(&idle)
	}
	if seconds := s.Settings.KeepaliveInterval.Load(); seconds != 0 {
		interval := tcpip.KeepaliveIntervalOption(time.Duration(seconds) * time.Second)
		_ = connection.SetSockOpt(&interval)
	}
	if probes := s.Settings.KeepaliveProbes.Load(); probes != 0 {
		_ = connection.SetSockOptInt(tcpip.KeepaliveCountOption, int(probes))
	}
}

// EndpointIn returns the endpoint of a socket of the stack, and nil for any other socket.
func (s *Stack) EndpointIn(of socket.Socket) tcpip.Endpoint {
	if stackOf(of) != inet.Stack(s) {
		return nil
	}
	return of.(*sock).Endpoint
}

func init() { state.RegisterStruct((*Settings)(nil)) }

func (*Settings) StateTypeName() string { return "pkg/sentry/socket/netstack.Settings" }

func (*Settings) StateFields() []string {
	return []string{"MaxBacklog", "KeepaliveTime", "KeepaliveInterval", "KeepaliveProbes"}
}

func (s *Settings) StateSave(sink state.Sink) {
	sink.Save(0, &s.MaxBacklog)
	sink.Save(1, &s.KeepaliveTime)
	sink.Save(2, &s.KeepaliveInterval)
	sink.Save(3, &s.KeepaliveProbes)
}

func (s *Settings) StateLoad(_ gocontext.Context, source state.Source) {
	source.Load(0, &s.MaxBacklog)
	source.Load(1, &s.KeepaliveTime)
	source.Load(2, &s.KeepaliveInterval)
	source.Load(3, &s.KeepaliveProbes)
}
