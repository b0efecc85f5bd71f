package main

import (
	"gvisor.dev/gvisor/pkg/sentry/pgalloc"

	"ramet/internal/backend/protocol"
)

func liveMemory(fds []int) pgalloc.LiveFile {
	return pgalloc.LiveFile{Writable: fds[protocol.FileMemory], ReadOnly: fds[protocol.FileMemoryReadOnly]}
}

func liveDisk(fds []int) pgalloc.LiveFile {
	return pgalloc.LiveFile{Writable: fds[protocol.FileDisk], ReadOnly: fds[protocol.FileDiskReadOnly]}
}

// takeStorage makes the guest's memory and disk from the files of a Boot or a Restore.
func (s *sentry) takeStorage(request *protocol.SentryRequest, fds []int) error {
	s.images = []int{fds[protocol.FileRootImage], fds[protocol.FileAgentImage]}
	memory, err := pgalloc.NewLayeredMemoryFile(liveMemory(fds), s.pinned, pgalloc.MemoryFileOpts{DisableIMAWorkAround: true})
	if err != nil {
		return err
	}
	s.disk, err = pgalloc.NewLayeredMemoryFile(liveDisk(fds), nil, pgalloc.MemoryFileOpts{
		DiskBackedFile:          true,
		DisableMemoryAccounting: true,
		DisableIMAWorkAround:    true,
		ResourceID:              rootID,
	})
	if err != nil {
		return err
	}
	s.kernel.SetMemoryFile(memory)
	s.limitMemory(request.MemoryBytes)
	for i, layer := range request.Layers {
		file := memory
		if layer.Disk {
			file = s.disk
		}
		if err := file.AddLayer(fds[protocol.StartFiles+1+i], layer.Chunks); err != nil {
			return err
		}
	}
	return nil
}

func (s *sentry) layers() (layers []protocol.Layer, fds []int) {
	for _, file := range []*pgalloc.MemoryFile{s.kernel.MemoryFile(), s.disk} {
		for _, use := range file.Layers() {
			layers, fds = append(layers, protocol.Layer{Disk: file == s.disk, Chunks: use.Chunks}), append(fds, use.FD)
		}
	}
	return layers, fds
}
