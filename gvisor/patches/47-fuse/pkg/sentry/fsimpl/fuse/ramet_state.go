package fuse

import (
	"context"

	"gvisor.dev/gvisor/pkg/state"
)

// What a save keeps of each of our types. gVisor generates such methods, with a tool that its Go module lacks.

func init() {
	state.RegisterStruct((*keptRequest)(nil))
	state.RegisterStruct((*ending)(nil))
	state.RegisterStruct((*release)(nil))
	state.RegisterStruct((*localCopy)(nil))
	state.RegisterStruct((*mappingState)(nil))
}

func (*keptRequest) StateTypeName() string { return "pkg/sentry/fsimpl/fuse.keptRequest" }

func (*keptRequest) StateFields() []string {
	return []string{"conn", "request", "future", "next"}
}

func (k *keptRequest) StateSave(sink state.Sink) {
	sink.Save(0, &k.conn)
	sink.Save(1, &k.request)
	sink.Save(2, &k.future)
	sink.Save(3, &k.next)
}

func (k *keptRequest) StateLoad(_ context.Context, source state.Source) {
	source.Load(0, &k.conn)
	source.Load(1, &k.request)
	source.Load(2, &k.future)
	source.Load(3, &k.next)
}

func (*ending) StateTypeName() string { return "pkg/sentry/fsimpl/fuse.ending" }

func (*ending) StateFields() []string {
	return []string{"unattended", "releases", "isUnmounted"}
}

func (e *ending) StateSave(sink state.Sink) {
	sink.Save(0, &e.unattended)
	sink.Save(1, &e.releases)
	sink.Save(2, &e.isUnmounted)
}

func (e *ending) StateLoad(_ context.Context, source state.Source) {
	source.Load(0, &e.unattended)
	source.Load(1, &e.releases)
	source.Load(2, &e.isUnmounted)
}

func (*release) StateTypeName() string { return "pkg/sentry/fsimpl/fuse.release" }

func (*release) StateFields() []string {
	return []string{"inode", "creds", "handle", "flags", "opcode", "usesCopy", "writesBack", "offset", "sent", "awaited"}
}

func (r *release) StateSave(sink state.Sink) {
	sink.Save(0, &r.inode)
	sink.Save(1, &r.creds)
	sink.Save(2, &r.handle)
	sink.Save(3, &r.flags)
	sink.Save(4, &r.opcode)
	sink.Save(5, &r.usesCopy)
	sink.Save(6, &r.writesBack)
	sink.Save(7, &r.offset)
	sink.Save(8, &r.sent)
	sink.Save(9, &r.awaited)
}

func (r *release) StateLoad(_ context.Context, source state.Source) {
	source.Load(0, &r.inode)
	source.Load(1, &r.creds)
	source.Load(2, &r.handle)
	source.Load(3, &r.flags)
	source.Load(4, &r.opcode)
	source.Load(5, &r.usesCopy)
	source.Load(6, &r.writesBack)
	source.Load(7, &r.offset)
	source.Load(8, &r.sent)
	source.Load(9, &r.awaited)
}

func (*localCopy) StateTypeName() string { return "pkg/sentry/fsimpl/fuse.localCopy" }

func (*localCopy) StateFields() []string {
	return []string{"data", "clean", "users", "writers", "size", "loaded", "modified"}
}

func (c *localCopy) StateSave(sink state.Sink) {
	sink.Save(0, &c.data)
	sink.Save(1, &c.clean)
	sink.Save(2, &c.users)
	sink.Save(3, &c.writers)
	sink.Save(4, &c.size)
	sink.Save(5, &c.loaded)
	sink.Save(6, &c.modified)
}

func (c *localCopy) StateLoad(_ context.Context, source state.Source) {
	source.Load(0, &c.data)
	source.Load(1, &c.clean)
	source.Load(2, &c.users)
	source.Load(3, &c.writers)
	source.Load(4, &c.size)
	source.Load(5, &c.loaded)
	source.Load(6, &c.modified)
}

func (*mappingState) StateTypeName() string { return "pkg/sentry/fsimpl/fuse.mappingState" }

func (*mappingState) StateFields() []string {
	return []string{"usesCopy", "writesBack"}
}

func (m *mappingState) StateSave(sink state.Sink) {
	sink.Save(0, &m.usesCopy)
	sink.Save(1, &m.writesBack)
}

func (m *mappingState) StateLoad(_ context.Context, source state.Source) {
	source.Load(0, &m.usesCopy)
	source.Load(1, &m.writesBack)
}
