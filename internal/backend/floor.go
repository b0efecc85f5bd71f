package backend

import (
	"context"
	"fmt"
	"syscall"

	"ramet/internal/backend/protocol"
	"ramet/internal/sandbox"
	"ramet/internal/sys/host"
)

func (m *machine) LimitDisk(ctx context.Context, floor int64) error {
	_, _, err := m.call(ctx, protocol.SentryRequest{Op: protocol.OpLimitDisk, DiskBytes: uint64(host.DiskReserve + floor)})
	return err
}

func (remains) LimitDisk(context.Context, int64) error { return errGone }

func (s *snapshot) DiskInUse() sandbox.Usage {
	held := sandbox.Usage{}
	for i, layer := range s.layout {
		info, err := s.layers[i].Stat()
		if err != nil || !layer.Disk { // It may have been closed.
			continue
		}
		file := info.Sys().(*syscall.Stat_t)
		held[fmt.Sprint(file.Dev, file.Ino)] = file.Blocks * 512
	}
	return held
}
