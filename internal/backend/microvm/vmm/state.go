package vmm

import (
	"bufio"
	"encoding/json"
	"errors"
	"os"
	"slices"

	"ramet/internal/backend/microvm/pages"
	"ramet/internal/backend/protocol"
)

// A saved state is this, the map of the memory, a line of JSON with the guest's connections, and QEMU's devices.
// What the server keeps as the manifest is the map of the disk.
const stateHeader = "ramet vmm state 1\n"

func filesOf(fds []int) (files []*os.File) {
	for _, fd := range fds {
		files = append(files, os.NewFile(uintptr(fd), "layer"))
	}
	return files
}

func closeAll(files ...*os.File) {
	for _, file := range files {
		_ = file.Close() // None has anything to flush.
	}
}

func (v *vmm) restore(state *bufio.Reader) (err error) {
	header, _ := state.ReadSlice('\n')
	if string(header) != stateHeader {
		return errors.New("the state was not saved by this runtime")
	}
	v.memory.Map, err = pages.Read(state, len(v.memory.Layers))
	if err != nil {
		return err
	}
	flows, _ := state.ReadBytes('\n')
	if err := json.Unmarshal(flows, &v.link.flows); err != nil {
		return err
	}
	if err := v.qemu.mapMemory(v.memory, v.memory.Map); err != nil {
		return err
	}
	return v.qemu.loadDevices(state)
}

// save returns the images and the layers.
func (v *vmm) save(request *protocol.SentryRequest, fds []int, reply *protocol.SentryReply) ([]int, error) {
	files := filesOf(fds)
	defer closeAll(files[protocol.FileMemory], files[protocol.FileState], files[protocol.FileManifest])
	if err := v.freezeAndWrite(files); err != nil {
		_ = v.thaw() // The first error says more.
		return nil, err
	}
	if !request.Stay {
		if err := v.thaw(); err != nil {
			return nil, err
		}
	}
	returned := slices.Clone(v.images)
	for _, file := range v.memory.Layers {
		returned = append(returned, int(file.Fd()))
		reply.Layers = append(reply.Layers, protocol.Layer{})
	}
	for _, file := range v.disk.frozen.Layers {
		returned = append(returned, int(file.Fd()))
		reply.Layers = append(reply.Layers, protocol.Layer{Disk: true})
	}
	return returned, nil
}

func (v *vmm) freezeAndWrite(files []*os.File) error {
	if err := v.freeze(); err != nil {
		closeAll(files...)
		return err
	}
	defer v.qemu.takeLayersBack()
	return v.qemu.whileStopped(func() error { return v.write(files) })
}

func (v *vmm) write(files []*os.File) error {
	// All three run whatever happens, since the last two take over their files.
	devices, devicesErr := v.qemu.saveDevices()
	diskErr := v.disk.freeze(files[protocol.FileDisk], files[protocol.FileDiskReadOnly])
	memoryErr := v.qemu.freezeMemory(&v.memory, files[protocol.FileMemory], files[protocol.FileMemoryReadOnly])
	if err := errors.Join(devicesErr, diskErr, memoryErr); err != nil {
		return err
	}
	flows, _ := json.Marshal(&v.link.flows) // It is plain data.
	state := slices.Concat(v.memory.Map.Append([]byte(stateHeader)), flows, []byte("\n"), devices)
	if _, err := files[protocol.FileState].Write(state); err != nil {
		return err
	}
	_, err := files[protocol.FileManifest].Write(v.disk.frozen.Map.Append(nil))
	return err
}
