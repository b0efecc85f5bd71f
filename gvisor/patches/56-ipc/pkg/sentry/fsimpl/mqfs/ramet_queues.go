package mqfs

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/kernel/mq"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
)

// QueueOf returns nil for a file that mq_open did not open.
func QueueOf(file *vfs.FileDescription) *mq.Queue {
	description, ok := file.Impl().(*queueFD)
	if !ok {
		return nil
	}
	return description.inode.(*queueInode).queue
}

// checkRoom holds an IPC namespace to Linux's default number of queues.
func (i *rootInode) checkRoom() error {
	if i.OrderedChildren.Count() >= linux.DFLT_QUEUESMAX {
		return linuxerr.ENOSPC
	}
	return nil
}
