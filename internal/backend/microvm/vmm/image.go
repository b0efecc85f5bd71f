package vmm

import (
	"errors"
	"io"
	"os"
	"sync/atomic"

	"ramet/internal/image/layerdata"
)

// readOnlyDisk is the image. QEMU may ask for it only once it is open, since no guest runs before.
type readOnlyDisk struct {
	joined atomic.Pointer[layerdata.Joined]
	// agent is only handed back, since QEMU has the runtime's own in its jail.
	agent *os.File
}

func (d *readOnlyDisk) open(agent, head *os.File, parts layerdata.Parts) error {
	joined, err := parts.After(head)
	d.agent = agent
	d.joined.Store(&joined)
	return err
}

// ReadAt gives zeros past the image's end.
func (d *readOnlyDisk) ReadAt(p []byte, offset int64) (n int, err error) {
	if joined := d.joined.Load(); joined != nil {
		n, err = joined.ReadAt(p, offset)
	}
	clear(p[n:])
	if errors.Is(err, io.EOF) {
		return len(p), nil
	}
	return len(p), err
}
