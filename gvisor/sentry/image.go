package main

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/erofs"

	"ramet/internal/backend/protocol"
	"ramet/internal/image/layerdata"
)

// imageFiles keeps the parts' descriptors from being closed with their os.File.
var imageFiles []*os.File //nolint:unused // Only the garbage collector reads it.

// imageParts takes over the files in which the root image goes on.
func imageParts(request *protocol.SentryRequest, fds []int) ([]erofs.Part, error) {
	sent := layerdata.Parts{Mapped: request.MappedParts, Image: request.ImageName}
	if request.ReportsReads {
		sent.Reporter = layerdata.NewReadReporter()
	}
	for _, fd := range fds {
		sent.Files = append(sent.Files, os.NewFile(uintptr(fd), "image"))
	}
	imageFiles = sent.Files
	files, content, err := sent.Split()
	if err != nil {
		return nil, err
	}
	var parts []erofs.Part
	for i, file := range files {
		if !sent.IsMap(i) {
			parts = append(parts, erofs.Part{FD: fds[i]})
			continue
		}
		layerMap, err := mapLayer(file)
		if err != nil {
			return nil, err
		}
		layer := mappedLayer{sent.Layer(layerMap, content)}
		parts = append(parts, erofs.Part{FD: int(content.Data.Fd()), Layer: layer})
	}
	return parts, nil
}

// mapLayer leaves a layer's map in the page cache, where all sentries share it.
func mapLayer(file *os.File) (*layerdata.Map, error) {
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	encoded, err := unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return nil, err
	}
	return layerdata.ParseMap(encoded)
}

// mappedLayer implements erofs.Layer.
type mappedLayer struct{ layer *layerdata.Layer }

func (m mappedLayer) Size() uint64 { return uint64(m.layer.Size()) }

func (m mappedLayer) Locate(offset uint64) (address, length uint64, err error) {
	run, err := m.layer.RunAt(int64(offset))
	run = run.Within(int64(offset), run.End())
	return uint64(run.Address), uint64(run.Length), err
}

func (m mappedLayer) IsPresent(offset, length uint64) bool {
	return m.layer.IsPresent(int64(offset), int64(length))
}

func (m mappedLayer) ReportRead(offset, length uint64) {
	m.layer.ReportRead(int64(offset), int64(length))
}

func (m mappedLayer) Await(offset, length uint64, isCancelled func() bool) error {
	err := m.layer.Await(int64(offset), int64(length), isCancelled)
	if err != nil && !errors.Is(err, layerdata.ErrCancelled) {
		countImageFailure()
	}
	return err
}

func (m mappedLayer) PresentAround(offset, start, end uint64) (runStart, runEnd uint64, err error) {
	run, err := m.layer.PresentAround(int64(offset), int64(start), int64(end))
	return uint64(run.Offset), uint64(run.End()), err
}
