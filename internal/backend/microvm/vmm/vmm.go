// Package vmm is the process that stands for a microVM: to the launcher and the server it is a sentry.
//
// It jails itself, starts QEMU, and is all that QEMU is connected to: it serves the disks, carries the channel,
// the cable and the calls on volumes, and keeps memory and disk in layers. The server trusts it no more than the guest.
package vmm

import (
	"cmp"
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
	cable   cable
	volumes calls.Caller
	// held is set while the guest's programs are frozen.
	held bool
	// inheritsMounts is set from a restore until the server has said which volumes this copy has.
	inheritsMounts bool
}

// Run takes the runtime's directory, the number of CPUs and a user id, as root and in namespaces of its own.
func Run(arguments []string) error {
	if len(arguments) != 3 {
		return errors.New("only a launcher starts a vmm")
	}
	cpus, cpusErr := strconv.Atoi(arguments[1])
	uid, uidErr := strconv.Atoi(arguments[2])
	accel, accelErr := os.ReadFile(arguments[0] + "/" + protocol.AccelFile)
	if err := cmp.Or(cpusErr, uidErr, accelErr); err != nil {
		return err
	}
	v := &vmm{cpus: cpus, accel: string(accel)}
	unix.CloseOnExec(protocol.ControlFD)
	if err := enterJail(arguments[0], uid, v.accel == protocol.KVM); err != nil {
		return fmt.Errorf("jail: %w", err)
	}
	return protocol.Serve(false, v.volumes.Connect, v.handle)
}

func (v *vmm) handle(request *protocol.SentryRequest, fds []int, reply *protocol.SentryReply) ([]int, error) {
	switch op := request.Op; {
	case op == protocol.OpWarm && v.qemu == nil:
		return nil, v.startQEMU(request.MemoryBytes, true)
	case (op == protocol.OpBoot || op == protocol.OpRestore) && v.images == nil && len(fds) >= protocol.StartFiles:
		return nil, v.start(request, fds)
	case v.images == nil:
	case op == protocol.OpSave && len(fds) == protocol.SaveFiles:
		return v.save(request, fds, reply)
	case op == protocol.OpContinue:
		return nil, v.proceed()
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

func (v *vmm) proceed() error {
	if !v.held {
		return nil
	}
	if v.inheritsMounts {
		_ = v.mount(nil) // Only a mount can fail.
	}
	v.held = false
	return v.qemu.tell(control.Request{Op: control.Continue})
}

func (v *vmm) resize(request *protocol.SentryRequest) error {
	if request.CPUs != v.cpus || request.MemoryBytes != v.qemu.memoryBytes {
		return errors.New("a microVM's CPUs and memory are fixed")
	} else if request.DiskBytes <= v.disk.size.Load() {
		return nil
	}
	v.disk.size.Store(request.DiskBytes) // It stays after a failure, which may have grown the file system a part of the way.
	return v.qemu.tell(control.Request{Op: control.Grow, DiskBytes: request.DiskBytes})
}
