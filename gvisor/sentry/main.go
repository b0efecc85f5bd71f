// Command sentry is one sandbox's kernel: gVisor's packages, with Ramet's
// wiring in place of runsc's.
//
// The launcher starts it without privileges in an empty jail. It prepares all
// that it can, installs its seccomp filter, and only then takes requests, so no
// byte of an image or a snapshot is read unconfined.
package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"

	"gvisor.dev/gvisor/pkg/erofs"
	"gvisor.dev/gvisor/pkg/log"
	"gvisor.dev/gvisor/pkg/sentry/kernel"

	"ramet/gvisor/sentry/disk"
	"ramet/gvisor/sentry/volumefs"
	"ramet/internal/backend/protocol"
	"ramet/internal/sys/idlegc"
)

// version is stamped by the build. A saved state loads only in the build that wrote it.
var version string

type sentry struct {
	cpus int
	// hasGPUs widens its filter, and keeps its kernel from being saved.
	hasGPUs bool
	kernel  *kernel.Kernel
	// pinned backs the few pages that cannot be frozen.
	pinned *os.File
	disk   *disk.Disk
	floor  disk.Floor
	link   *virtualLink
	// images are the root's and the agent's descriptors.
	images []int
	// driverImage has the GPUs' libraries.
	driverImage int
	// release undoes what keeps the guest's programs from running.
	release func()
	// inheritsMounts is set from a restore until the server has said which volumes this copy has.
	inheritsMounts bool
}

func main() {
	// A guest can provoke warnings at will, and would fill the log that is kept for panics.
	log.SetTarget(&log.Writer{Next: io.Discard})
	log.SetLevel(log.Warning)
	fmt.Fprintln(os.Stderr, "sentry:", run())
	os.Exit(1)
}

func run() error {
	if len(os.Args) < 2 || version == "" {
		return errors.New("only a launcher starts a sentry, and only make builds one")
	}
	cpus, err := strconv.Atoi(os.Args[1])
	if err != nil {
		return err
	}
	s := &sentry{cpus: cpus, hasGPUs: slices.Contains(os.Args, protocol.GPUArgument)}
	if err := s.prepare(); err != nil {
		return err
	}
	return protocol.Server{Handle: s.handle, ConnectVolumes: volumefs.Link.Connect, NeverExecs: true}.Serve()
}

func (s *sentry) handle(request *protocol.SentryRequest, fds []int, reply *protocol.SentryReply) ([]int, error) {
	if last := len(fds) - 1; request.GPUs != nil && last >= protocol.StartFiles {
		fds, s.driverImage = fds[:last], fds[last]
	}
	if own := len(fds) - request.ImageParts; request.ImageParts > 0 && own >= protocol.StartFiles {
		parts, err := imageParts(request, fds[own:])
		if err != nil {
			return nil, fmt.Errorf("image: %w", err)
		}
		erofs.Parts[fds[protocol.FileRootImage]] = parts
		fds = fds[:own]
	}
	withSaved := len(fds) == protocol.StartFiles+1+len(request.Layers)
	switch {
	case request.Op == protocol.OpWarm && len(fds) == 0:
		return nil, s.warm()
	case request.Op == protocol.OpBoot && (withSaved || len(fds) == protocol.StartFiles+len(request.Layers)):
		return nil, s.boot(request, fds)
	case request.Op == protocol.OpRestore && withSaved:
		return nil, s.restore(request, fds)
	case request.Op == protocol.OpSave && len(fds) == protocol.SaveFiles:
		return s.save(request, fds, reply)
	case request.Op == protocol.OpContinue && len(fds) == 0:
		s.proceed()
		return nil, nil
	case request.Op == protocol.OpMount && len(fds) == 0:
		return nil, s.mountVolumes(request.Mounts)
	case request.Op == protocol.OpResize && len(fds) == 0:
		return nil, s.resize(request)
	case request.Op == protocol.OpLimitDisk && len(fds) == 0:
		s.floor.Set(request.DiskBytes)
		return nil, nil
	case request.Op == protocol.OpMeasure && len(fds) == 0:
		reply.Used = s.measure()
		return nil, nil
	}
	protocol.CloseAll(fds)
	return nil, fmt.Errorf("unknown request %q with %d files", request.Op, len(fds))
}

func (s *sentry) mountVolumes(wanted []protocol.Mount) error {
	s.inheritsMounts = false
	return volumefs.Arrange(s.kernel.SupervisorContext(), s.kernel.VFS(), wanted)
}

func (s *sentry) proceed() {
	if s.inheritsMounts {
		_ = s.mountVolumes(nil) // Only a mount can fail.
	}
	if s.release != nil {
		s.release()
		s.release = nil
	}
}

// start runs the kernel's tasks, and ends the process when the agent has ended.
func (s *sentry) start() error {
	findImageFailuresFD(s.kernel)
	if err := s.kernel.Start(); err != nil {
		return err
	}
	go func() {
		s.kernel.WaitExited()
		fmt.Fprintln(os.Stderr, "sentry: the guest agent ended with", s.kernel.GlobalInit().ExitStatus())
		os.Exit(1)
	}()
	go s.link.receive()
	go s.trimWhenIdle()
	idlegc.AfterEach(s.limitHeap)
	return nil
}
