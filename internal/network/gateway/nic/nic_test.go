package nic

import (
	"bytes"
	"crypto/rand"
	"testing"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/buffer"
)

func connectedDevices(t *testing.T) (sender, receiver *Device) {
	t.Helper()
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		t.Fatal(err)
	}
	sender = New(ends[0], 0)
	receiver = New(ends[1], 0)
	t.Cleanup(sender.Detach)
	t.Cleanup(receiver.Detach)
	return sender, receiver
}

// carry sends a message of random bytes, and returns it as it was sent and as it has arrived.
func carry(t *testing.T, size int) ([]byte, *buffer.View) {
	t.Helper()
	sender, receiver := connectedDevices(t)
	sent := make([]byte, size)
	_, _ = rand.Read(sent)
	sender.Send(sent)
	messages, err := receiver.Receive()
	if err != nil || len(messages) != 1 {
		t.Fatalf("%d messages have arrived: %v", len(messages), err)
	}
	return sent, messages[0]
}

func TestAPacketOfAnySizeReachesTheStackWhole(t *testing.T) {
	for _, size := range []int{1, 128, 2047, 2048, maxPacket / 2, maxPacket/2 + 1, MTU} {
		sent, message := carry(t, size)
		packet := withHeadersApart(message)
		if !bytes.Equal(packet.Flatten(), sent) {
			t.Errorf("a packet of %d bytes has changed", size)
		}
		packet.Release()
	}
}

func TestAPacketLeavesNothingForTheNext(t *testing.T) {
	for range 10 { // A pool need not return what was put into it.
		_, message := carry(t, 1000)
		message.Release()
		scratch := scratchViews.Get().(*buffer.View)
		if !bytes.Equal(scratch.AsSlice(), make([]byte, maxPacket)) {
			t.Fatal("a scratch view has bytes of an earlier packet")
		}
		scratch.Release()
	}
}
