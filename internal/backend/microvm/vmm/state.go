package vmm

import (
	"bufio"
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync/atomic"

	"ramet/internal/backend/microvm/control"
	"ramet/internal/backend/microvm/pages"
	"ramet/internal/backend/protocol"
	"ramet/internal/image/builtin"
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

// start boots or restores. After the start files come the state, the manifest, the layers and the image's parts, if there are any.
func (v *vmm) start(request *protocol.SentryRequest, fds []int) error {
	files, restoring := filesOf(fds), request.Op == protocol.OpRestore
	saved := len(fds) - protocol.StartFiles - len(request.Layers) - request.ImageParts
	if saved < 0 || saved > 2 || restoring != (saved == 2) {
		return errors.New("the files do not fit the request")
	}
	closeAll(files[protocol.FileMemory], files[protocol.FileMemoryReadOnly]) // What the guest writes is QEMU's own until a save.
	rest := files[protocol.StartFiles:]
	defer closeAll(rest[:saved]...)
	v.images = []int{fds[protocol.FileRootImage], fds[protocol.FileAgentImage]}
	if err := v.image.open(files[protocol.FileAgentImage], append([]*os.File{files[protocol.FileRootImage]}, rest[saved+len(request.Layers):]...)); err != nil {
		return err
	}
	var frozen pages.Stack
	for i, layer := range request.Layers {
		stack := map[bool]*pages.Stack{false: &v.memory, true: &frozen}[layer.Disk]
		stack.Layers = append(stack.Layers, rest[saved+i])
	}
	var err error
	if saved > 0 {
		if frozen.Map, err = pages.Read(bufio.NewReader(rest[saved-1]), len(frozen.Layers)); err != nil {
			return fmt.Errorf("mounts: manifest: %w", err)
		}
	}
	v.disk.open(frozen, files[protocol.FileDisk], files[protocol.FileDiskReadOnly], request.DiskBytes)
	if saved == 0 && !request.Helper {
		err = v.disk.format()
	}
	if err == nil && (v.qemu == nil || v.qemu.memoryBytes != request.MemoryBytes || !restoring) {
		err = v.startQEMU(request.MemoryBytes, restoring)
	}
	if err != nil {
		return err
	}
	v.qemu.carryChannel(files[protocol.FileChannelIn], files[protocol.FileChannelOut])
	wake := control.Request{Op: control.Wake, Entropy: make([]byte, 64), MemoryBytes: request.MemoryBytes}
	_, _ = rand.Read(wake.Entropy) // It never fails.
	if restoring {
		v.held, v.inheritsMounts = true, true
		err = v.restore(bufio.NewReader(rest[0]))
	} else if !request.Helper {
		wake.Op = control.Boot
	}
	if err == nil {
		err = v.qemu.tell(wake)
	}
	if err == nil && restoring {
		v.qemu.takeLayersBack()
	}
	v.cable.plug(files[protocol.FileNIC], v.qemu.network)
	return err
}

func (v *vmm) restore(state *bufio.Reader) (err error) {
	if header, _ := state.ReadSlice('\n'); string(header) != stateHeader {
		return errors.New("the state was not saved by this runtime")
	}
	if v.memory.Map, err = pages.Read(state, len(v.memory.Layers)); err != nil {
		return err
	}
	flows, _ := state.ReadBytes('\n')
	if err := cmp.Or(json.Unmarshal(flows, &v.cable.flows), v.qemu.mapMemory(v.memory, v.memory.Map)); err != nil {
		return err
	}
	return v.qemu.loadDevices(state)
}

// save returns the images and the layers.
func (v *vmm) save(request *protocol.SentryRequest, fds []int, reply *protocol.SentryReply) (_ []int, err error) {
	files := filesOf(fds)
	defer closeAll(files[protocol.FileMemory], files[protocol.FileState], files[protocol.FileManifest])
	if err = v.proceed(); err == nil {
		v.held = true
		err = v.qemu.tell(control.Request{Op: control.Freeze})
	}
	if err == nil {
		err = v.qemu.whileStopped(func() error { return v.write(files) })
		v.qemu.takeLayersBack()
	} else {
		closeAll(files...)
	}
	if err != nil || !request.Stay {
		err = cmp.Or(err, v.proceed())
	}
	if err != nil {
		return nil, err
	}
	layers := slices.Clone(v.images)
	for i, file := range slices.Concat(v.memory.Layers, v.disk.frozen.Layers) {
		layers, reply.Layers = append(layers, int(file.Fd())), append(reply.Layers, protocol.Layer{Disk: i >= len(v.memory.Layers)})
	}
	return layers, nil
}

func (v *vmm) write(files []*os.File) error {
	devices, devicesErr := v.qemu.saveDevices()
	diskErr := v.disk.freeze(files[protocol.FileDisk], files[protocol.FileDiskReadOnly])
	memoryErr := v.qemu.freezeMemory(&v.memory, files[protocol.FileMemory], files[protocol.FileMemoryReadOnly])
	if err := errors.Join(devicesErr, diskErr, memoryErr); err != nil {
		return err
	}
	flows, _ := json.Marshal(&v.cable.flows) // It is plain data.
	_, stateErr := files[protocol.FileState].Write(slices.Concat(v.memory.Map.Append([]byte(stateHeader)), flows, []byte("\n"), devices))
	_, manifestErr := files[protocol.FileManifest].Write(v.disk.frozen.Map.Append(nil))
	return errors.Join(stateErr, manifestErr)
}

// readOnlyDisk is the image. QEMU may ask for it only once it is open, since no guest runs before.
type readOnlyDisk struct {
	joined atomic.Pointer[builtin.Joined]
	// agent is only handed back, since QEMU has the runtime's own in its jail.
	agent *os.File
}

func (d *readOnlyDisk) open(agent *os.File, parts []*os.File) error {
	joined, err := builtin.Join(parts...)
	d.agent = agent
	d.joined.Store(&joined)
	return err
}

func (d *readOnlyDisk) ReadAt(p []byte, offset int64) (n int, err error) {
	if joined := d.joined.Load(); joined != nil {
		n, err = joined.ReadAt(p, offset)
	}
	if clear(p[n:]); errors.Is(err, io.EOF) {
		err = nil
	}
	return len(p), err
}
