package main

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"

	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/sentry/checkpoint"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/cgroup2fs"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/host"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/mm"
	"gvisor.dev/gvisor/pkg/sentry/pgalloc"
	sentrytime "gvisor.dev/gvisor/pkg/sentry/time"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"ramet/gvisor/sentry/volumefs"
	"ramet/internal/backend/protocol"
)

// stateHeader begins every saved state. The root of the disk's metadata follows it, and then gVisor's encoding.
func stateHeader() string { return "ramet sentry state " + version + "\n" }

// save freezes memory and disk, and writes the rest of the kernel. It returns the images and the layers.
// With GPUs it freezes only the disk.
func (s *sentry) save(request *protocol.SentryRequest, fds []int, reply *protocol.SentryReply) ([]int, error) {
	state, manifest := os.NewFile(uintptr(fds[protocol.FileState]), "state"), os.NewFile(uintptr(fds[protocol.FileManifest]), "manifest")
	defer state.Close() // Both are in memory.
	defer manifest.Close()
	out := flushOnClose{bufio.NewWriterSize(state, 64<<10)}
	_, _ = out.WriteString(stateHeader()) // An error is kept for the flush.

	s.proceed()
	k := s.kernel
	if s.hasGPUs {
		protocol.CloseAll([]int{fds[protocol.FileMemory], fds[protocol.FileMemoryReadOnly]})
	} else {
		k.MemoryFile().PrepareFreeze(liveMemory(fds))
		defer k.MemoryFile().EndFreeze()
	}
	s.disk.PrepareSave(liveDisk(fds))
	defer s.disk.Pages.EndFreeze()

	ctx := k.SupervisorContext()
	s.link.delivering.Lock()
	defer s.link.delivering.Unlock()
	k.Pause()
	s.release = k.Unpause
	volumefs.Saving.Lock()
	defer volumefs.Saving.Unlock()
	k.ReceiveTaskStates()
	s.countProcesses()
	err := s.savePaused(ctx, out)
	if err == nil {
		err = s.disk.WriteManifest(manifest)
	}
	if err == nil {
		_, err = state.Write(protocol.EncodePagesInUse(s.pagesInUse()))
	}
	var layers []int
	reply.Layers, layers = s.layers()
	if err != nil || !request.Stay {
		s.proceed()
	}
	if err != nil {
		return nil, err
	}
	return slices.Concat(s.images, layers), nil
}

func (s *sentry) savePaused(ctx context.Context, state io.WriteCloser) error {
	if !s.hasGPUs {
		volumefs.TakeOverRemovedFiles(ctx, s.disk.Files)
	}
	if err := s.disk.Save(ctx, state); err != nil {
		return err
	}
	if s.hasGPUs {
		return s.kernel.FreezeAlone(ctx, s.disk.Pages)
	}
	defer s.kernel.BeforeResume(ctx)
	return s.kernel.SaveTo(ctx, state, nil, nil, true /* leave out zero pages */, true /* resume */, nil, vfs.PrepareSaveOptions{}, nil)
}

type flushOnClose struct{ *bufio.Writer }

func (w flushOnClose) Close() error { return w.Flush() }

// restore continues a saved kernel, on this sandbox's own files.
func (s *sentry) restore(request *protocol.SentryRequest, fds []int) error {
	file := os.NewFile(uintptr(fds[protocol.StartFiles]), "state")
	defer file.Close()
	in := bufio.NewReaderSize(file, 64<<10)
	if header, err := in.ReadString('\n'); err != nil || header != stateHeader() {
		return fmt.Errorf("the state was not saved by runtime %s", version)
	}
	s.useCPUs(request.CPUs)
	if err := s.takeStorage(request, fds); err != nil {
		return err
	}
	if err := s.disk.ReadState(in); err != nil {
		return err
	}
	hostFiles := map[checkpoint.ResourceID]int{rootID: fds[protocol.FileRootImage], agentID: fds[protocol.FileAgentImage]}
	for guestFD, hostFD := range guestFiles(fds) {
		hostFiles[host.MakeResourceID(guestName, guestFD)] = hostFD
	}
	ctx := context.WithValues(s.kernel.SupervisorContext(), map[any]any{
		vfs.CtxRestoreFilesystemFDMap: hostFiles,
		pgalloc.CtxMemoryFileMap:      map[checkpoint.ResourceID]*pgalloc.MemoryFile{rootID: s.disk.Pages},
	})
	clocks := sentrytime.NewCalibratedClocks(false)
	clocks.Update(false) // Calibration takes two samples; the load provides the time between them.
	s.link = newVirtualLink(fds[protocol.FileNIC])
	ctx = context.WithValue(ctx, linkKey{}, s.link)
	if err := s.kernel.LoadFrom(ctx, in, nil, nil, s.link, clocks, &vfs.CompleteRestoreOptions{}, nil); err != nil {
		return err
	}
	s.disk.Resume(ctx, s.kernel.VFS())
	s.link.resetConnections()
	if request.IsCopy {
		s.wipeAsForked()
		s.kernel.RenewBootID()
	}
	cgroup2fs.ResumeLimits(s.kernel)
	s.countProcesses()
	s.prefault(ctx)
	s.holdPrograms()
	s.inheritsMounts = true
	return s.start()
}

// countProcesses chooses how much of its frozen memory a process copies at a time.
func (s *sentry) countProcesses() {
	const many = 12
	mm.ManyProcesses.Store(len(s.kernel.RootPIDNamespace().ThreadGroups()) >= many)
}

// holdPrograms stops all but the agent, so that none runs under its parent's identity.
func (s *sentry) holdPrograms() {
	agent := s.kernel.GlobalInit().Leader().MemoryManager()
	// A child that has yet to exec shares the agent's memory, and keeps one of its threads waiting.
	held := slices.DeleteFunc(s.kernel.RootPIDNamespace().Tasks(), func(task *kernel.Task) bool { return task.MemoryManager() == agent })
	for _, task := range held {
		task.BeginExternalStop()
	}
	s.release = func() {
		for _, task := range held {
			task.EndExternalStop()
		}
	}
}

// prefault readies the processes that the first command needs. Any other is mapped when it wakes.
func (s *sentry) prefault(ctx context.Context) {
	const mostMappings, mostData = 64, 6 << 20
	tasks := s.kernel.RootPIDNamespace().Tasks()
	for _, task := range tasks {
		if memory := task.MemoryManager(); memory != nil {
			memory.MapOnWaking()
		}
	}
	for _, task := range s.agentAndShells(tasks) {
		task.MemoryManager().Thaw(task.AsyncContext(), mostData) // The copies are charged to the task's cgroup.
		task.MemoryManager().Prefault(ctx, mostMappings)
	}
}

// agentAndShells picks the agent, and its newest children, which are normally the waiting shells. It reorders tasks.
func (s *sentry) agentAndShells(tasks []*kernel.Task) []*kernel.Task {
	const mostShells, largestShell = 2, 12 << 20
	agent := s.kernel.GlobalInit()
	shells := slices.DeleteFunc(tasks, func(task *kernel.Task) bool {
		parent, memory := task.Parent(), task.MemoryManager()
		return parent == nil || parent.ThreadGroup() != agent || memory == nil || memory.MemoryHeld() > largestShell
	})
	slices.SortFunc(shells, func(a, b *kernel.Task) int {
		return cmp.Compare(b.StartTime().Nanoseconds(), a.StartTime().Nanoseconds())
	})
	return append(shells[:min(len(shells), mostShells)], agent.Leader())
}
