package vmm

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// mostLine bounds a message from QEMU or the guest.
const mostLine = 64 << 10

// qmp is QEMU's monitor.
type qmp struct {
	socket *os.File
	in     *bufio.Reader
}

type object map[string]any

// call runs a command, which may bring files. result may be nil.
func (m qmp) call(command string, arguments object, result any, fds ...int) error {
	request, _ := json.Marshal(struct { // It is plain data.
		Execute   string `json:"execute"`
		Arguments object `json:"arguments,omitempty"`
	}{command, arguments})
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	raw, err := m.socket.SyscallConn()
	if err == nil { // The socket is empty, so this neither blocks nor is cut short.
		_ = raw.Control(func(fd uintptr) { err = unix.Sendmsg(int(fd), request, rights, nil, unix.MSG_NOSIGNAL) })
	}
	for err == nil {
		var answer struct {
			Return json.RawMessage
			Error  *struct{ Desc string }
		}
		line, readErr := m.in.ReadSlice('\n')
		switch err = cmp.Or(readErr, json.Unmarshal(line, &answer)); {
		case answer.Error != nil:
			return fmt.Errorf("QEMU refuses %s: %s", command, answer.Error.Desc)
		case answer.Return != nil && result == nil:
			return nil
		case answer.Return != nil:
			return json.Unmarshal(answer.Return, result)
		}
	}
	return fmt.Errorf("QEMU did not answer %s: %w", command, lost(err))
}
