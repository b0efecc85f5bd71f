package linux

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/socket"
	"gvisor.dev/gvisor/pkg/sentry/socket/control"
)

// packIPControl adds the control messages of IP to an empty buffer.
// As in Linux, one that does not fit is cut short, and the flags then have MSG_CTRUNC.
func packIPControl(t *kernel.Task, messages socket.ControlMessages, buffer []byte, flags int) ([]byte, int) {
	space := control.CmsgsSpace(t, messages)
	if space <= cap(buffer) {
		return control.PackControlMessages(t, messages, buffer), flags
	}
	rest := control.PackControlMessages(t, messages, make([]byte, 0, space))
	for len(rest) >= linux.SizeOfControlMessageHeader {
		length := int(hostarch.ByteOrder.Uint64(rest))
		room := cap(buffer) - len(buffer)
		if room < linux.SizeOfControlMessageHeader {
			return buffer, flags | linux.MSG_CTRUNC
		}
		if room < length {
			hostarch.ByteOrder.PutUint64(rest, uint64(room))
			return append(buffer, rest[:room]...), flags | linux.MSG_CTRUNC
		}
		padded := min((length+7)&^7, len(rest))
		buffer = append(buffer, rest[:min(padded, room)]...)
		rest = rest[padded:]
	}
	return buffer, flags
}
