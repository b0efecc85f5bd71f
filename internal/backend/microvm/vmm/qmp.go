package vmm

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// mostLine bounds a message from QEMU or the guest.
const maxLine = 64 << 10

// qmp is QEMU's monitor.
type qmp struct {
	socket *os.File
	in     *bufio.Reader
}

type object map[string]any

type qmpRequest struct {
	Execute   string `json:"execute"`
	Arguments object `json:"arguments,omitempty"`
}

// qmpAnswer has neither field if it is an event.
type qmpAnswer struct {
	Return json.RawMessage
	Error  *struct{ Desc string }
}

// call runs a command, which may bring files. result may be nil.
func (m qmp) call(command string, arguments object, result any, fds ...int) error {
	answer, err := m.exchange(qmpRequest{Execute: command, Arguments: arguments}, fds)
	if err != nil {
		return fmt.Errorf("QEMU did not answer %s: %w", command, lost(err))
	}
	if answer.Error != nil {
		return fmt.Errorf("QEMU refuses %s: %s", command, answer.Error.Desc)
	}
	if result == nil {
		return nil
	}
	return json.Unmarshal(answer.Return, result)
}

// exchange passes over QEMU's events.
func (m qmp) exchange(request qmpRequest, fds []int) (qmpAnswer, error) {
	if err := m.send(request, fds); err != nil {
		return qmpAnswer{}, err
	}
	for {
		line, err := m.in.ReadSlice('\n')
		if err != nil {
			return qmpAnswer{}, err
		}
		var answer qmpAnswer
		if err := json.Unmarshal(line, &answer); err != nil {
			return qmpAnswer{}, err
		}
		if answer.Return != nil || answer.Error != nil {
			return answer, nil
		}
	}
}

// send neither blocks nor is cut short, since the socket is empty.
func (m qmp) send(request qmpRequest, fds []int) error {
	encoded, _ := json.Marshal(request) // It is plain data.
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	raw, err := m.socket.SyscallConn()
	if err != nil {
		return err
	}
	_ = raw.Control(func(fd uintptr) { err = unix.Sendmsg(int(fd), encoded, rights, nil, unix.MSG_NOSIGNAL) })
	return err
}
