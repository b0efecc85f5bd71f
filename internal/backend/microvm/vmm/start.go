package vmm

import (
	"bufio"
	"crypto/rand"
	"errors"
	"fmt"
	"os"

	"ramet/internal/backend/microvm/control"
	"ramet/internal/backend/microvm/pages"
	"ramet/internal/backend/protocol"
	"ramet/internal/image/layerdata"
)

// savedFiles are the files of a Boot or a Restore that follow the start files.
type savedFiles struct {
	// state is nil in a Boot, and so is manifest if the disk is empty.
	state, manifest *os.File
	layers          []*os.File
	imageParts      layerdata.Parts
}

func savedFilesOf(request *protocol.SentryRequest, files []*os.File) (savedFiles, error) {
	var saved savedFiles
	restoring := request.Op == protocol.OpRestore
	leading := len(files) - len(request.Layers) - request.ImageParts
	switch {
	case restoring && leading == 2:
		saved.state = files[0]
		saved.manifest = files[1]
	case !restoring && leading == 1:
		saved.manifest = files[0]
	case restoring || leading != 0:
		return saved, errors.New("the files do not fit the request")
	}
	saved.layers = files[leading:][:len(request.Layers)]
	saved.imageParts = layerdata.Parts{Files: files[leading+len(request.Layers):], Mapped: request.MappedParts, Image: request.ImageName}
	if request.ReportsReads {
		saved.imageParts.Reporter = layerdata.NewReadReporter()
	}
	return saved, nil
}

// start boots or restores.
func (v *vmm) start(request *protocol.SentryRequest, fds []int) error {
	files := filesOf(fds)
	saved, err := savedFilesOf(request, files[protocol.StartFiles:])
	if err != nil {
		return err
	}
	defer closeAll(saved.state, saved.manifest)
	// What the guest writes is QEMU's own until a save.
	closeAll(files[protocol.FileMemory], files[protocol.FileMemoryReadOnly])
	v.images = []int{fds[protocol.FileRootImage], fds[protocol.FileAgentImage]}
	if err := v.openStorage(request, files, saved); err != nil {
		return err
	}
	if saved.state == nil {
		err = v.startQEMU(request.MemoryBytes, toBoot)
	} else if v.qemu == nil || v.qemu.memoryBytes != request.MemoryBytes {
		err = v.startQEMU(request.MemoryBytes, toRestore)
	}
	if err != nil {
		return err
	}
	v.qemu.carryChannel(files[protocol.FileChannelIn], files[protocol.FileChannelOut])
	if err := v.startGuest(request, saved.state); err != nil {
		return err
	}
	v.link.attach(files[protocol.FileNIC], v.qemu.network)
	return nil
}

// openStorage takes over the image, the layers and the live disk.
func (v *vmm) openStorage(request *protocol.SentryRequest, files []*os.File, saved savedFiles) (err error) {
	if err := v.image.open(files[protocol.FileAgentImage], files[protocol.FileRootImage], saved.imageParts); err != nil {
		return err
	}
	var frozen pages.Stack
	for i, layer := range request.Layers {
		if layer.Disk {
			frozen.Layers = append(frozen.Layers, saved.layers[i])
		} else {
			v.memory.Layers = append(v.memory.Layers, saved.layers[i])
		}
	}
	if saved.manifest != nil {
		frozen.Map, err = pages.Read(bufio.NewReader(saved.manifest), len(frozen.Layers))
		if err != nil {
			return fmt.Errorf("mounts: manifest: %w", err)
		}
	}
	v.disk.open(frozen, files[protocol.FileDisk], files[protocol.FileDiskReadOnly], request.DiskBytes)
	if saved.manifest == nil && !request.Helper {
		return v.disk.format()
	}
	return nil
}

// startGuest loads the state if there is one, and makes the first request of the guest's init.
func (v *vmm) startGuest(request *protocol.SentryRequest, state *os.File) error {
	first := control.Request{Op: control.Resume, Entropy: make([]byte, 64), MemoryBytes: request.MemoryBytes}
	_, _ = rand.Read(first.Entropy) // It never fails.
	if state == nil {
		if !request.Helper {
			first.Op = control.Boot
		}
		return v.qemu.tell(first)
	}
	v.frozen = true
	v.inheritsMounts = true
	if err := v.restore(bufio.NewReader(state)); err != nil {
		return err
	}
	if err := v.qemu.tell(first); err != nil {
		return err
	}
	v.qemu.takeLayersBack()
	return nil
}
