// Package vmm is the process that stands for a microVM: to the launcher and the server it is a sentry.
//
// It jails itself, starts QEMU, and is all that QEMU is connected to: it serves the disks, carries the channel,
// the virtual link and the calls on volumes, and keeps memory and disk in layers. The server trusts it no more than the guest.
package vmm

import (
	"errors"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"ramet/internal/backend/microvm/control"
	"ramet/internal/backend/microvm/pages"
	"ramet/internal/backend/protocol"
	"ramet/internal/storage/volume/calls"
)

type vmm struct {
	cpus  int
	accel string
	qemu  *qemu

	// images are the root's and the agent's descriptors.
	images  []int
	image   readOnlyDisk
	disk    disk
	memory  pages.Stack
	link    virtualLink
	volumes calls.Caller
	// held is set while the guest's programs are frozen.
	frozen bool
	// inheritsMounts is set from a restore until the server has said which volumes this copy has.
	inheritsMounts bool
}

// Run takes the runtime's directory, the number of CPUs and a user id, as root and in namespaces of its own.
func Run(arguments []string) error {
	if len(arguments) != 3 {
		return errors.New("only a launcher starts a vmm")
	}
	runtimeDir := arguments[0]
	cpus, err := strconv.Atoi(arguments[1])
	if err != nil {
		return err
	}
	uid, err := strconv.Atoi(arguments[2])
	if err != nil {
		return err
	}
	accel, err := os.ReadFile(runtimeDir + "/" + protocol.AccelFile)
	if err != nil {
		return err
	}
	v := &vmm{cpus: cpus, accel: string(accel)}
	unix.CloseOnExec(protocol.ControlFD)
	if err := enterJail(runtimeDir, uid, v.accel); err != nil {
		return fmt.Errorf("jail: %w", err)
	}
	return protocol.Server{Handle: v.handle, ConnectVolumes: v.volumes.Connect}.Serve()
}

func (v *vmm) handle(request *protocol.SentryRequest, fds []int, reply *protocol.SentryReply) ([]int, error) {
	switch op := request.Op; {
	case op == protocol.OpWarm && v.qemu == nil:
		return nil, v.startQEMU(request.MemoryBytes, toRestore)
	case (op == protocol.OpBoot || op == protocol.OpRestore) && v.images == nil && len(fds) >= protocol.StartFiles:
		return nil, v.start(request, fds)
	case v.images == nil:
		// The other requests need a guest.
	case op == protocol.OpSave && len(fds) == protocol.SaveFiles:
		return v.save(request, fds, reply)
	case op == protocol.OpContinue:
		return nil, v.thaw()
	case op == protocol.OpMount:
		return nil, v.mount(request.Mounts)
	case op == protocol.OpResize:
		return nil, v.resize(request)
	case op == protocol.OpMeasure:
		answer, err := v.qemu.ask(control.Request{Op: control.Measure})
		reply.Used = answer.Used
		return nil, err
	case op == protocol.OpManifest:
		return nil, v.qemu.tell(control.Request{Op: control.List})
	case op == protocol.OpScrub:
		return nil, v.qemu.tell(control.Request{Op: control.Scrub})
	}
	protocol.CloseAll(fds)
	return nil, fmt.Errorf("unknown request %q with %d files", request.Op, len(fds))
}

func (v *vmm) mount(wanted []protocol.Mount) error {
	v.inheritsMounts = false
	return v.qemu.tell(control.Request{Op: control.Mount, Mounts: wanted})
}

// freeze stops the agent and the programs. Those that are frozen already are thawed first.
func (v *vmm) freeze() error {
	if err := v.thaw(); err != nil {
		return err
	}
	v.frozen = true
	return v.qemu.tell(control.Request{Op: control.Freeze})
}

func (v *vmm) thaw() error {
	if !v.frozen {
		return nil
	}
	if v.inheritsMounts {
		_ = v.mount(nil) // Only a mount can fail.
	}
	v.frozen = false
	return v.qemu.tell(control.Request{Op: control.Continue})
}

func (v *vmm) resize(request *protocol.SentryRequest) error {
	if request.CPUs != v.cpus || request.MemoryBytes != v.qemu.memoryBytes {
		return errors.New("a microVM's CPUs and memory are fixed")
	}
	if request.DiskBytes <= v.disk.size.Load() {
		return nil
	}
	// The new size stays after a failure, which may have grown the file system a part of the way.
	v.disk.size.Store(request.DiskBytes)
	return v.qemu.tell(control.Request{Op: control.Grow, DiskBytes: request.DiskBytes})
}
