package main

import (
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/fuse"
	"gvisor.dev/gvisor/pkg/sentry/pgalloc"

	"ramet/gvisor/sentry/disk"
	"ramet/internal/backend/protocol"
)

func liveMemory(fds []int) pgalloc.LiveFile {
	return pgalloc.LiveFile{Writable: fds[protocol.FileMemory], ReadOnly: fds[protocol.FileMemoryReadOnly]}
}

func liveDisk(fds []int) pgalloc.LiveFile {
	return pgalloc.LiveFile{Writable: fds[protocol.FileDisk], ReadOnly: fds[protocol.FileDiskReadOnly]}
}

// takeStorage makes the guest's memory and disk from the files of a Boot or a Restore.
// The manifest or the state then says which pages each layer has.
func (s *sentry) takeStorage(request *protocol.SentryRequest, fds []int) error {
	s.images = []int{fds[protocol.FileRootImage], fds[protocol.FileAgentImage]}
	var memoryLayers, diskLayers []int
	for i, layer := range request.Layers {
		if fd := fds[protocol.StartFiles+1+i]; layer.Disk {
			diskLayers = append(diskLayers, fd)
		} else {
			memoryLayers = append(memoryLayers, fd)
		}
	}
	memory, err := pgalloc.NewLayeredMemoryFile(liveMemory(fds), memoryLayers, s.pinned, pgalloc.MemoryFileOpts{DisableIMAWorkAround: true})
	if err != nil {
		return err
	}
	pages, err := pgalloc.NewLayeredMemoryFile(liveDisk(fds), diskLayers, s.pinned, pgalloc.MemoryFileOpts{
		DiskBackedFile:          true,
		DisableMemoryAccounting: true,
		DisableIMAWorkAround:    true,
		ResourceID:              rootID,
	})
	if err != nil {
		return err
	}
	pages.SetGuard(func(bytes uint64) error { return s.floor.Admit(pages.FD(), bytes) })
	s.disk = disk.New(pages, len(diskLayers))
	fuse.Disk = fuseDisk{s}
	s.kernel.SetMemoryFile(memory)
	s.limitMemory(request.MemoryBytes)
	return nil
}

func (s *sentry) layers() (layers []protocol.Layer, fds []int) {
	for _, file := range []*pgalloc.MemoryFile{s.kernel.MemoryFile(), s.disk.Pages} {
		own, _ := file.Layout()
		for _, fd := range own {
			layers = append(layers, protocol.Layer{Disk: file == s.disk.Pages})
			fds = append(fds, fd)
		}
	}
	return layers, fds
}

// pagesInUse follows a save, and numbers the layers as layers does.
func (s *sentry) pagesInUse() (all []protocol.PagesInUse) {
	first := 0
	for _, file := range []*pgalloc.MemoryFile{s.kernel.MemoryFile(), s.disk.Pages} {
		for _, run := range file.TakeSavedPages() {
			all = append(all, protocol.PagesInUse{Layer: uint64(first + run.Layer), Start: run.Start, End: run.End})
		}
		own, _ := file.Layout()
		first += len(own)
	}
	return all
}
