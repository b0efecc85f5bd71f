package mq

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/waiter"
)

// messageOverhead is about what a message takes of the heap besides its text.
const messageOverhead = 96

// checkCapacity holds each queue to Linux's default RLIMIT_MSGQUEUE. That goes
// for root too, because the messages lie in the sentry's heap.
func checkCapacity(attributes *linux.MqAttr) error {
	if attributes.MqMsgsize > msgSizeHardLimit {
		return linuxerr.EINVAL
	}
	if attributes.MqMaxmsg*(attributes.MqMsgsize+messageOverhead) > linux.MQ_BYTES_MAX {
		return linuxerr.EMFILE
	}
	return nil
}

// MaxMessageSize never changes.
func (q *Queue) MaxMessageSize() uint64 { return q.maxMessageSize }

// Attributes leaves out the flags, which belong to each open file.
func (q *Queue) Attributes() linux.MqAttr {
	q.mu.Lock()
	defer q.mu.Unlock()
	return linux.MqAttr{MqMaxmsg: q.maxMessageCount, MqMsgsize: int64(q.maxMessageSize), MqCurmsgs: q.messageCount}
}

// Push puts a message behind all those of the same or a higher priority. It returns false if the queue is full.
func (q *Queue) Push(message *Message) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.messageCount >= q.maxMessageCount {
		return false
	}
	previous := q.messages.Back()
	for previous != nil && previous.Priority < message.Priority {
		previous = previous.Prev()
	}
	if previous == nil {
		q.messages.PushFront(message)
	} else {
		q.messages.InsertAfter(previous, message)
	}
	q.messageCount++
	q.byteCount += message.Size
	q.queue.Notify(waiter.ReadableEvents)
	return true
}

// Pop returns nil if the queue is empty.
func (q *Queue) Pop() *Message {
	q.mu.Lock()
	defer q.mu.Unlock()
	message := q.messages.Front()
	if message == nil {
		return nil
	}
	q.messages.Remove(message)
	q.messageCount--
	q.byteCount -= message.Size
	q.queue.Notify(waiter.WritableEvents)
	return message
}
