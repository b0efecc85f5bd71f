package backend

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"ramet/internal/sys/errdefs"
)

var errNoRoomForRuntime = errdefs.New(errdefs.NoSpace, "the host's disk has no room for this build's runtime; delete something, and try again")

// install unpacks this build's runtime, unless that has been done. A full disk can put that off until after the start.
func (b *Runtime) install() error {
	b.installing.Lock()
	defer b.installing.Unlock()
	if b.agentImage != nil {
		return nil
	}
	err := unpackRuntime(b.current.dir, fillGVisor)
	if errors.Is(err, syscall.ENOSPC) {
		return errNoRoomForRuntime
	}
	if err != nil {
		return fmt.Errorf("unpack the runtime: %w", err)
	}
	b.agentImage, err = os.Open(filepath.Join(b.current.dir, agentFile))
	return err
}
