package inner

import (
	"encoding/binary"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"ramet/internal/backend/microvm/control"
)

// relayImageFailures returns the agent's guest.ImageFailuresFD, and from then on counts in it what the vmm reports.
func relayImageFailures() (*os.File, error) {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("eventfd", err)
	}
	counter := os.NewFile(uintptr(fd), "image failures")
	port, err := openPort(control.ImageFailuresPort, 0)
	if err != nil {
		return nil, err
	}
	go countAndAnswer(port, counter)
	return counter, nil
}

// countAndAnswer ends only if QEMU has gone.
func countAndAnswer(port io.ReadWriter, counter io.Writer) {
	one := binary.NativeEndian.AppendUint64(nil, 1)
	serial := make([]byte, 1)
	for {
		if _, err := port.Read(serial); err != nil {
			return
		}
		_, _ = counter.Write(one) // It fails only if the count is at its highest.
		if _, err := port.Write(serial); err != nil {
			return
		}
	}
}
