package netfilter

import (
	"context"
	"errors"

	"gvisor.dev/gvisor/pkg/state"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
)

const (
	// icmpMatchSize is that of a struct ipt_icmp: the type, the first and the last code, and flags.
	icmpMatchSize = 4
	anyICMPType   = 0xff
	invertICMP    = 0x01
)

func init() {
	registerMatchMaker(icmpMatchMaker{})
	state.RegisterStruct((*icmpMatcher)(nil))
}

// icmpMatchMaker implements matchMaker for "--icmp-type".
type icmpMatchMaker struct{}

func (icmpMatchMaker) name() string { return "icmp" }

func (icmpMatchMaker) revision() uint8 { return 0 }

// marshal is not needed, since a rule is listed as it was written.
func (icmpMatchMaker) marshal(matcher) []byte { return nil }

func (icmpMatchMaker) unmarshal(_ IDMapper, _ *stack.Stack, buf []byte, filter stack.IPHeaderFilter) (stack.Matcher, error) {
	if filter.Protocol != header.ICMPv4ProtocolNumber || len(buf) < icmpMatchSize || buf[3]&^invertICMP != 0 {
		return nil, errors.New("invalid icmp match")
	}
	return &icmpMatcher{icmpType: buf[0], firstCode: buf[1], lastCode: buf[2], invert: buf[3] != 0}, nil
}

type icmpMatcher struct {
	icmpType  uint8
	firstCode uint8
	lastCode  uint8
	invert    bool
}

// Match implements stack.Matcher.
func (m *icmpMatcher) Match(_ stack.Hook, pkt *stack.PacketBuffer, _, _ string) (matches, drop bool) {
	message := pkt.TransportHeader().Slice()
	if len(message) == 0 { // A raw socket sends the header as data.
		message, _ = pkt.Data().PullUp(header.ICMPv4MinimumSize)
	}
	if len(message) < header.ICMPv4MinimumSize {
		return false, true
	}
	icmpType := message[0]
	code := message[1]
	matches = m.icmpType == anyICMPType || (icmpType == m.icmpType && code >= m.firstCode && code <= m.lastCode)
	return matches != m.invert, false
}

func (m *icmpMatcher) fields() fields {
	return fields{&m.icmpType, &m.firstCode, &m.lastCode, &m.invert}
}
func (*icmpMatcher) StateTypeName() string                         { return "netfilter.icmpMatcher" }
func (*icmpMatcher) StateFields() []string                         { return new(icmpMatcher).fields().names() }
func (m *icmpMatcher) StateSave(s state.Sink)                      { m.fields().save(s) }
func (m *icmpMatcher) StateLoad(_ context.Context, s state.Source) { m.fields().load(s) }
