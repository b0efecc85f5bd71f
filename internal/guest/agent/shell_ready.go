package agent

import (
	"bytes"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// readyShell is one bash that waits for its line.
type readyShell struct {
	*spawned
	account *account
	// settings is the write end of the pipe that BASH_ENV names.
	settings int
	dirInode uint64
	files    shellFiles
	// line is the address of the placeholder in the shell.
	line uintptr
}

const maxWaitingLine = 4000

var placeholder = fmt.Sprintf("%-*s", maxWaitingLine, ": waiting for a command")

// passesTrial uses the shell up, to see whether it takes both a line and a setting.
func (s *readyShell) passesTrial() bool {
	if err := s.release(`echo "$HOSTNAME"`, "HOSTNAME=probe"); err != nil {
		return false
	}
	_ = s.outputs[0].SetReadDeadline(time.Now().Add(time.Minute))
	answer, _ := io.ReadAll(io.LimitReader(s.outputs[0], 100))
	return string(answer) == "probe\n"
}

// stat returns the fields of /proc/PID/stat, numbered as in proc(5).
func (s *readyShell) stat() []string {
	content := readSmall(fmt.Sprintf("/proc/%d/stat", s.pid))
	fields := strings.Fields("- - - " + string(content[bytes.LastIndexByte(content, ')')+1:]))
	return append(fields, make([]string, 53)...)
}

// isWaiting reports whether the shell is asleep with its settings open.
func (s *readyShell) isWaiting() bool {
	const stateField = 3
	return exists(fmt.Sprintf("/proc/%d/fd/4", s.pid)) && s.stat()[stateField] == "S"
}

func (s *readyShell) findPlaceholder() bool {
	const argEnd = 49
	end, _ := strconv.ParseUint(s.stat()[argEnd], 10, 64)
	s.line = uintptr(end) - maxWaitingLine - 1
	found := make([]byte, maxWaitingLine)
	if s.transfer(unix.ProcessVMReadv, found) != nil || string(found) != placeholder {
		return false
	}
	return s.setLine(strings.TrimSpace(placeholder)) == nil // Keeps the padding out of ps.
}

func (s *readyShell) setLine(line string) error {
	padded := make([]byte, maxWaitingLine)
	copy(padded, line)
	return s.transfer(unix.ProcessVMWritev, padded)
}

func (s *readyShell) transfer(call func(int, []unix.Iovec, []unix.RemoteIovec, uint) (int, error), data []byte) error {
	local := []unix.Iovec{{Base: &data[0], Len: uint64(len(data))}}
	remote := []unix.RemoteIovec{{Base: s.line, Len: len(data)}}
	n, err := call(s.pid, local, remote, 0)
	if err == nil && n < len(data) {
		return io.ErrShortWrite
	}
	return err
}

// release lets the shell run. On an error it has not been let go.
func (s *readyShell) release(line, settings string) error {
	if err := s.setLine(line); err != nil {
		return err
	}
	// The last command leaves $_ as a new shell has it.
	if _, err := unix.Write(s.settings, []byte("unset BASH_ENV\nexec 3<&-\n"+settings+"\n: "+bash+"\n")); err != nil {
		return err
	}
	s.closeSettings()
	return nil
}

func (s *readyShell) closeSettings() {
	_ = unix.Close(s.settings)
	s.settings = -1
}
