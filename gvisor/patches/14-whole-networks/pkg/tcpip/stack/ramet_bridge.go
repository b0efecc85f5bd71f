package stack

import (
	"context"

	"gvisor.dev/gvisor/pkg/state"
)

func init() { state.RegisterStruct((*BridgeFDBEntry)(nil)) }

func (*BridgeFDBEntry) StateTypeName() string { return "pkg/tcpip/stack.BridgeFDBEntry" }

func (*BridgeFDBEntry) StateFields() []string { return []string{"port"} }

func (e *BridgeFDBEntry) StateSave(sink state.Sink) { sink.Save(0, &e.port) }

func (e *BridgeFDBEntry) StateLoad(_ context.Context, source state.Source) { source.Load(0, &e.port) }
