package devpts

import (
	"context"

	"gvisor.dev/gvisor/pkg/state"
)

func init() { state.RegisterStruct((*discipline)(nil)) }

func (*discipline) StateTypeName() string { return "pkg/sentry/fsimpl/devpts.discipline" }

func (*discipline) StateFields() []string {
	return []string{
		"tty",
		"masterWaiter",
		"replicaWaiter",
		"termios",
		"size",
		"backlog",
		"scanned",
		"input",
		"lines",
		"lineStart",
		"literalNext",
		"erasing",
		"echoes",
		"output",
		"column",
		"lineColumn",
		"stopped",
		"suspended",
		"masterSuspended",
		"packetMode",
		"packetStatus",
		"replicas",
		"replicasClosed",
		"hungUp",
		"exclusive",
	}
}

// savedFields are in the order of StateFields.
func (d *discipline) savedFields() []any {
	return []any{
		&d.tty,
		&d.masterWaiter,
		&d.replicaWaiter,
		&d.termios,
		&d.size,
		&d.backlog,
		&d.scanned,
		&d.input,
		&d.lines,
		&d.lineStart,
		&d.literalNext,
		&d.erasing,
		&d.echoes,
		&d.output,
		&d.column,
		&d.lineColumn,
		&d.stopped,
		&d.suspended,
		&d.masterSuspended,
		&d.packetMode,
		&d.packetStatus,
		&d.replicas,
		&d.replicasClosed,
		&d.hungUp,
		&d.exclusive,
	}
}

func (d *discipline) StateSave(sink state.Sink) {
	for slot, field := range d.savedFields() {
		sink.Save(slot, field)
	}
}

func (d *discipline) StateLoad(_ context.Context, source state.Source) {
	for slot, field := range d.savedFields() {
		source.Load(slot, field)
	}
}
