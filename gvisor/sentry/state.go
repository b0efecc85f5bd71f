package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"

	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/sentry/checkpoint"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/host"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/pgalloc"
	sentrytime "gvisor.dev/gvisor/pkg/sentry/time"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"ramet/internal/backend/gvisor/protocol"
)

// stateHeader begins every saved state. gVisor's encoding follows it.
func stateHeader() string { return "ramet sentry state " + version + "\n" }

// save writes the kernel's whole state, and lets it run on.
func (s *sentry) save(fd int) error {
	file := os.NewFile(uintptr(fd), "state")
	out := flushOnClose{bufio.NewWriterSize(file, 64<<10)}
	_, _ = out.WriteString(stateHeader()) // An error is kept for the flush.

	k := s.kernel
	ctx := k.SupervisorContext()
	k.Pause()
	defer k.Unpause()
	k.ReceiveTaskStates()
	err := k.SaveTo(ctx, out, nil, nil, true /* leave out zero pages */, true /* resume */, nil, vfs.PrepareSaveOptions{}, nil)
	k.BeforeResume(ctx)
	return errors.Join(err, file.Close())
}

type flushOnClose struct{ *bufio.Writer }

func (w flushOnClose) Close() error { return w.Flush() }

// restore continues a saved kernel, on this sandbox's own files.
func (s *sentry) restore(request *protocol.SentryRequest, fds []int) error {
	file := os.NewFile(uintptr(fds[protocol.StartFiles]), "state")
	defer file.Close()
	// Other sentries read the same open file, so its offset is of no use.
	in := bufio.NewReaderSize(io.NewSectionReader(file, 0, 1<<62), 64<<10)
	if header, err := in.ReadString('\n'); err != nil || header != stateHeader() {
		return fmt.Errorf("the state was not saved by runtime %s", version)
	}
	disk, err := newDisk(fds[protocol.FileDisk])
	if err != nil {
		return err
	}
	hostFiles := map[checkpoint.ResourceID]int{rootID: fds[protocol.FileRootImage], agentID: fds[protocol.FileAgentImage]}
	for guestFD, hostFD := range guestFiles(fds) {
		hostFiles[host.MakeResourceID(guestName, guestFD)] = hostFD
	}
	ctx := context.WithValues(s.kernel.SupervisorContext(), map[any]any{
		vfs.CtxRestoreFilesystemFDMap: hostFiles,
		pgalloc.CtxMemoryFileMap:      map[checkpoint.ResourceID]*pgalloc.MemoryFile{rootID: disk},
	})
	clocks := sentrytime.NewCalibratedClocks(false)
	clocks.Update(false) // Calibration takes two samples; the load provides the time between them.
	s.limitMemory(request.MemoryBytes)
	if err := s.kernel.LoadFrom(ctx, in, nil, nil, links{}, clocks, &vfs.CompleteRestoreOptions{}, nil); err != nil {
		return err
	}
	s.prefault(ctx)
	return s.start()
}

// prefault readies the two processes that the first command needs: the agent,
// and its newest child, which is normally the waiting shell.
func (s *sentry) prefault(ctx context.Context) {
	const mostMappings = 64
	agent := s.kernel.GlobalInit()
	var newest *kernel.Task
	for _, task := range s.kernel.RootPIDNamespace().Tasks() {
		if parent := task.Parent(); parent != nil && parent.ThreadGroup() == agent && (newest == nil || task.StartTime().After(newest.StartTime())) {
			newest = task
		}
	}
	for _, task := range []*kernel.Task{agent.Leader(), newest} {
		if task != nil && task.MemoryManager() != nil {
			task.MemoryManager().Prefault(ctx, mostMappings)
		}
	}
}
