package volumefs

import (
	"context"
	"strconv"

	"gvisor.dev/gvisor/pkg/state"
)

// What a save keeps of each type. gVisor generates such methods, with a tool that its Go module lacks.

func (fs *filesystem) saved() fields {
	w := &fs.watches
	return fields{
		&fs.Filesystem, &fs.key, &fs.path, &fs.device, &fs.leaves, &fs.leases, &fs.hasLostLease, &fs.isDetached,
		&w.byInode, &w.lastChange, &w.root.Inode, &w.root.Born,
	}
}

func (n *node) saved() fields {
	a := &n.attributes
	return fields{
		&n.InodeWatches, &n.fs, &n.lease, &n.mappings, &n.parent, &n.name, &n.opens, &n.local, &n.fifo, &n.endpoint, &n.livesElsewhere,
		&a.Inode, &a.Born, &a.Mode, &a.UID, &a.GID, &a.Size, &a.Modified,
	}
}

func (p *namedPipe) saved() fields { return fields{&p.pipe, &p.locks} }

func (w *watched) saved() fields { return fields{&w.target, &w.watches, &w.node, &w.inode, &w.born} }

func (f *file) saved() fields { return fields{&f.vfsfd, &f.lease, &f.node, &f.offset} }

func (l *lease) saved() fields {
	return fields{&l.node, &l.lost, &l.flocks, &l.ranges, &l.mode, &l.holder, &l.stamp}
}

type fields []any

func (all fields) names() (names []string) {
	for i := range all {
		names = append(names, strconv.Itoa(i))
	}
	return names
}

func (all fields) save(to state.Sink) {
	for i, field := range all {
		to.Save(i, field)
	}
}

func (all fields) load(from state.Source) {
	for i, field := range all {
		from.Load(i, field)
	}
}

func (*kind) StateTypeName() string                   { return "volumefs.kind" }
func (*kind) StateFields() []string                   { return []string{} }
func (*kind) StateSave(state.Sink)                    {}
func (*kind) StateLoad(context.Context, state.Source) {}

func (*filesystem) StateTypeName() string                             { return "volumefs.filesystem" }
func (*filesystem) StateFields() []string                             { return new(filesystem).saved().names() }
func (fs *filesystem) StateSave(to state.Sink)                        { fs.saved().save(to) }
func (fs *filesystem) StateLoad(_ context.Context, from state.Source) { fs.saved().load(from) }

func (*node) StateTypeName() string                            { return "volumefs.node" }
func (*node) StateFields() []string                            { return new(node).saved().names() }
func (n *node) StateSave(to state.Sink)                        { n.saved().save(to) }
func (n *node) StateLoad(_ context.Context, from state.Source) { n.saved().load(from) }

func (*file) StateTypeName() string                            { return "volumefs.file" }
func (*file) StateFields() []string                            { return new(file).saved().names() }
func (f *file) StateSave(to state.Sink)                        { f.saved().save(to) }
func (f *file) StateLoad(_ context.Context, from state.Source) { f.saved().load(from) }

func (*lease) StateTypeName() string                            { return "volumefs.lease" }
func (*lease) StateFields() []string                            { return new(lease).saved().names() }
func (l *lease) StateSave(to state.Sink)                        { l.saved().save(to) }
func (l *lease) StateLoad(_ context.Context, from state.Source) { l.saved().load(from) }

func (*namedPipe) StateTypeName() string                            { return "volumefs.namedPipe" }
func (*namedPipe) StateFields() []string                            { return new(namedPipe).saved().names() }
func (p *namedPipe) StateSave(to state.Sink)                        { p.saved().save(to) }
func (p *namedPipe) StateLoad(_ context.Context, from state.Source) { p.saved().load(from) }

func (*watched) StateTypeName() string                            { return "volumefs.watched" }
func (*watched) StateFields() []string                            { return new(watched).saved().names() }
func (w *watched) StateSave(to state.Sink)                        { w.saved().save(to) }
func (w *watched) StateLoad(_ context.Context, from state.Source) { w.saved().load(from) }

func init() {
	for _, each := range []state.Type{(*kind)(nil), (*filesystem)(nil), (*node)(nil), (*file)(nil), (*lease)(nil), (*namedPipe)(nil), (*watched)(nil)} {
		state.Register(each)
	}
}
