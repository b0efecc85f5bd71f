package cgroup2fs

import (
	"context"
	"strconv"

	"gvisor.dev/gvisor/pkg/state"
)

// What a save keeps of each type. gVisor generates such methods, with a tool that its Go module lacks.

func (b *bandwidth) saved() fields {
	return fields{&b.isThrottled, &b.spent, &b.periodEnd, &b.periods, &b.throttledPeriods, &b.throttledTime}
}

func (l *memoryLimit) saved() fields {
	return fields{
		&l.isFull, &l.overshoot, &l.peak, &l.eventsFile, &l.min, &l.low, &l.swapMax,
		&l.events[eventOOM], &l.events[eventKill], &l.events[eventGroupKill],
	}
}

func (f *lazyFile) saved() fields { return fields{&f.c, &f.ctrl, &f.name} }

type fields []any

func (all fields) names() []string {
	names := make([]string, len(all))
	for slot := range all {
		names[slot] = strconv.Itoa(slot)
	}
	return names
}

func (all fields) save(sink state.Sink) {
	for slot, field := range all {
		sink.Save(slot, field)
	}
}

func (all fields) load(source state.Source) {
	for slot, field := range all {
		source.Load(slot, field)
	}
}

func (*bandwidth) StateTypeName() string                              { return "pkg/sentry/fsimpl/cgroup2fs.bandwidth" }
func (*bandwidth) StateFields() []string                              { return new(bandwidth).saved().names() }
func (b *bandwidth) StateSave(sink state.Sink)                        { b.saved().save(sink) }
func (b *bandwidth) StateLoad(_ context.Context, source state.Source) { b.saved().load(source) }

func (*memoryLimit) StateTypeName() string                              { return "pkg/sentry/fsimpl/cgroup2fs.memoryLimit" }
func (*memoryLimit) StateFields() []string                              { return new(memoryLimit).saved().names() }
func (l *memoryLimit) StateSave(sink state.Sink)                        { l.saved().save(sink) }
func (l *memoryLimit) StateLoad(_ context.Context, source state.Source) { l.saved().load(source) }

func (*lazyFile) StateTypeName() string                              { return "pkg/sentry/fsimpl/cgroup2fs.lazyFile" }
func (*lazyFile) StateFields() []string                              { return new(lazyFile).saved().names() }
func (f *lazyFile) StateSave(sink state.Sink)                        { f.saved().save(sink) }
func (f *lazyFile) StateLoad(_ context.Context, source state.Source) { f.saved().load(source) }

func init() {
	state.RegisterStruct((*bandwidth)(nil))
	state.RegisterStruct((*memoryLimit)(nil))
	state.RegisterStruct((*lazyFile)(nil))
}
