package vmm

import (
	"errors"
	"os"
	"time"

	"ramet/internal/image/layerdata"
)

// imageFailures tells the guest's init of each read of the image that fails.
type imageFailures struct {
	port *os.File
	// serial tells an answer from one that has come too late for an earlier failure.
	serial byte
}

// ackTimeout bounds the wait for a guest that is hostile, or that has no agent.
const ackTimeout = 2 * time.Second

// report returns once the agent can see the failure, so that it does before the reader gets its error.
func (f *imageFailures) report() {
	f.serial++
	_ = f.port.SetDeadline(time.Now().Add(ackTimeout)) // The socket does not block, and so takes deadlines.
	if _, err := f.port.Write([]byte{f.serial}); err != nil {
		return
	}
	answer := make([]byte, 1)
	for {
		if _, err := f.port.Read(answer); err != nil || answer[0] == f.serial {
			return
		}
	}
}

// reportingDisk is the image as one QEMU reads it, one request at a time.
type reportingDisk struct {
	*readOnlyDisk
	failures *imageFailures
}

func (d reportingDisk) ReadAt(p []byte, offset int64) (int, error) {
	n, err := d.readOnlyDisk.ReadAt(p, offset)
	if errors.Is(err, layerdata.ErrNotFetched) {
		d.failures.report()
	}
	return n, err
}
