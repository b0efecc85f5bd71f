package netfilter

import (
	"context"
	"strconv"

	"gvisor.dev/gvisor/pkg/state"
)

// gVisor does not save iptables, so these parts of a rule have no generated state methods.

func init() {
	state.RegisterStruct((*addrTypeMatcher)(nil))
	state.RegisterStruct((*commentMatcher)(nil))
	state.RegisterStruct((*conntrackMatcher)(nil))
	state.RegisterStruct((*MarkMatcher)(nil))
	state.RegisterStruct((*multiportMatcher)(nil))
	state.RegisterStruct((*multiportMatcherV1)(nil))
	state.RegisterStruct((*OwnerMatcher)(nil))
	state.RegisterStruct((*OwnerMatcherV1)(nil))
	state.RegisterStruct((*TCPMatcher)(nil))
	state.RegisterStruct((*UDPMatcher)(nil))
	state.RegisterStruct((*dnatTarget)(nil))
	state.RegisterStruct((*snatTarget)(nil))
}

// fields points to all that one of them holds.
type fields []any

func (f fields) names() []string {
	names := make([]string, len(f))
	for slot := range f {
		names[slot] = strconv.Itoa(slot)
	}
	return names
}

func (f fields) save(sink state.Sink) {
	for slot, field := range f {
		sink.Save(slot, field)
	}
}

func (f fields) load(source state.Source) {
	for slot, field := range f {
		source.Load(slot, field)
	}
}

func (m *addrTypeMatcher) fields() fields {
	return fields{&m.info.Source, &m.info.Dest, &m.info.Flags, &m.netProto, &m.stack}
}
func (*addrTypeMatcher) StateTypeName() string                         { return "netfilter.addrTypeMatcher" }
func (*addrTypeMatcher) StateFields() []string                         { return new(addrTypeMatcher).fields().names() }
func (m *addrTypeMatcher) StateSave(s state.Sink)                      { m.fields().save(s) }
func (m *addrTypeMatcher) StateLoad(_ context.Context, s state.Source) { m.fields().load(s) }

func (m *commentMatcher) fields() fields {
	return fields{&m.comment}
}
func (*commentMatcher) StateTypeName() string                         { return "netfilter.commentMatcher" }
func (*commentMatcher) StateFields() []string                         { return new(commentMatcher).fields().names() }
func (m *commentMatcher) StateSave(s state.Sink)                      { m.fields().save(s) }
func (m *commentMatcher) StateLoad(_ context.Context, s state.Source) { m.fields().load(s) }

func (m *conntrackMatcher) fields() fields {
	return fields{&m.rev, &m.matchFlags, &m.invertFlags, &m.stateMask, &m.raw}
}
func (*conntrackMatcher) StateTypeName() string                         { return "netfilter.conntrackMatcher" }
func (*conntrackMatcher) StateFields() []string                         { return new(conntrackMatcher).fields().names() }
func (m *conntrackMatcher) StateSave(s state.Sink)                      { m.fields().save(s) }
func (m *conntrackMatcher) StateLoad(_ context.Context, s state.Source) { m.fields().load(s) }

func (m *MarkMatcher) fields() fields {
	return fields{&m.mark, &m.mask, &m.invert}
}
func (*MarkMatcher) StateTypeName() string                         { return "netfilter.MarkMatcher" }
func (*MarkMatcher) StateFields() []string                         { return new(MarkMatcher).fields().names() }
func (m *MarkMatcher) StateSave(s state.Sink)                      { m.fields().save(s) }
func (m *MarkMatcher) StateLoad(_ context.Context, s state.Source) { m.fields().load(s) }

func (m *multiportMatcher) fields() fields {
	return fields{&m.flags, &m.count, &m.ports}
}
func (*multiportMatcher) StateTypeName() string                         { return "netfilter.multiportMatcher" }
func (*multiportMatcher) StateFields() []string                         { return new(multiportMatcher).fields().names() }
func (m *multiportMatcher) StateSave(s state.Sink)                      { m.fields().save(s) }
func (m *multiportMatcher) StateLoad(_ context.Context, s state.Source) { m.fields().load(s) }

func (m *multiportMatcherV1) fields() fields {
	return fields{&m.flags, &m.count, &m.ports, &m.pflags, &m.invert}
}
func (*multiportMatcherV1) StateTypeName() string                         { return "netfilter.multiportMatcherV1" }
func (*multiportMatcherV1) StateFields() []string                         { return new(multiportMatcherV1).fields().names() }
func (m *multiportMatcherV1) StateSave(s state.Sink)                      { m.fields().save(s) }
func (m *multiportMatcherV1) StateLoad(_ context.Context, s state.Source) { m.fields().load(s) }

func (m *OwnerMatcher) fields() fields {
	return fields{&m.uid, &m.gid, &m.matchUID, &m.matchGID, &m.invertUID, &m.invertGID}
}
func (*OwnerMatcher) StateTypeName() string                         { return "netfilter.OwnerMatcher" }
func (*OwnerMatcher) StateFields() []string                         { return new(OwnerMatcher).fields().names() }
func (m *OwnerMatcher) StateSave(s state.Sink)                      { m.fields().save(s) }
func (m *OwnerMatcher) StateLoad(_ context.Context, s state.Source) { m.fields().load(s) }

func (m *OwnerMatcherV1) fields() fields {
	return fields{&m.uid, &m.gid, &m.matchUID, &m.matchGID, &m.invertUID, &m.invertGID}
}
func (*OwnerMatcherV1) StateTypeName() string                         { return "netfilter.OwnerMatcherV1" }
func (*OwnerMatcherV1) StateFields() []string                         { return new(OwnerMatcherV1).fields().names() }
func (m *OwnerMatcherV1) StateSave(s state.Sink)                      { m.fields().save(s) }
func (m *OwnerMatcherV1) StateLoad(_ context.Context, s state.Source) { m.fields().load(s) }

func (m *TCPMatcher) fields() fields {
	return fields{&m.sourcePortStart, &m.sourcePortEnd, &m.destinationPortStart, &m.destinationPortEnd, &m.flagMask, &m.flagCompare, &m.inverseFlags}
}
func (*TCPMatcher) StateTypeName() string                         { return "netfilter.TCPMatcher" }
func (*TCPMatcher) StateFields() []string                         { return new(TCPMatcher).fields().names() }
func (m *TCPMatcher) StateSave(s state.Sink)                      { m.fields().save(s) }
func (m *TCPMatcher) StateLoad(_ context.Context, s state.Source) { m.fields().load(s) }

func (m *UDPMatcher) fields() fields {
	return fields{&m.sourcePortStart, &m.sourcePortEnd, &m.destinationPortStart, &m.destinationPortEnd}
}
func (*UDPMatcher) StateTypeName() string                         { return "netfilter.UDPMatcher" }
func (*UDPMatcher) StateFields() []string                         { return new(UDPMatcher).fields().names() }
func (m *UDPMatcher) StateSave(s state.Sink)                      { m.fields().save(s) }
func (m *UDPMatcher) StateLoad(_ context.Context, s state.Source) { m.fields().load(s) }

func (t *dnatTarget) fields() fields {
	return fields{&t.DNATTarget, &t.revision}
}
func (*dnatTarget) StateTypeName() string                         { return "netfilter.dnatTarget" }
func (*dnatTarget) StateFields() []string                         { return new(dnatTarget).fields().names() }
func (t *dnatTarget) StateSave(s state.Sink)                      { t.fields().save(s) }
func (t *dnatTarget) StateLoad(_ context.Context, s state.Source) { t.fields().load(s) }

func (t *snatTarget) fields() fields {
	return fields{&t.SNATTarget, &t.revision}
}
func (*snatTarget) StateTypeName() string                         { return "netfilter.snatTarget" }
func (*snatTarget) StateFields() []string                         { return new(snatTarget).fields().names() }
func (t *snatTarget) StateSave(s state.Sink)                      { t.fields().save(s) }
func (t *snatTarget) StateLoad(_ context.Context, s state.Source) { t.fields().load(s) }
