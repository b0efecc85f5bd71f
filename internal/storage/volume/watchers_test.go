package volume

import (
	"bufio"
	"bytes"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"ramet/internal/storage/volume/calls"
)

// watchRoot returns the guest's end of the socket.
func (b bench) watchRoot(t *testing.T) *os.File {
	t.Helper()
	listening := b.handle(&calls.Request{Arguments: calls.Arguments{Op: calls.Listen}, Mount: readOnly.Key()})
	if listening.Errno != 0 {
		t.Fatal(unix.Errno(listening.Errno))
	}
	socket := os.NewFile(uintptr(listening.Descriptors[0]), "events")
	_ = socket.SetReadDeadline(time.Now().Add(time.Minute))
	t.Cleanup(func() { _ = socket.Close() })
	t.Cleanup(b.stopListening)
	root, _ := b.folder.stat("")
	b.handle(&calls.Request{Arguments: calls.Arguments{Op: calls.Watch}, Mount: readOnly.Key(), Data: calls.EncodeInodes([]uint64{root.Inode})})
	return socket
}

func (b bench) makeAndRemove(t *testing.T, name string) {
	t.Helper()
	for _, op := range []calls.Op{calls.Create, calls.Remove} {
		reply := b.handle(&calls.Request{Arguments: calls.Arguments{Op: op, Mode: unix.S_IFIFO}, Mount: writable.Key(), Path: name})
		if reply.Errno != 0 {
			t.Fatal(unix.Errno(reply.Errno))
		}
	}
}

func TestAWatcherThatDoesNotReadLosesEventsAndIsTold(t *testing.T) {
	b := newBench(t)
	in := bufio.NewReader(b.watchRoot(t))
	name := strings.Repeat("n", 255)
	for hasOverflowed := false; !hasOverflowed; {
		b.makeAndRemove(t, name)
		b.feed.mu.Lock()
		hasOverflowed = b.feed.hasOverflowed
		waiting := len(b.feed.waiting)
		b.feed.mu.Unlock()
		if waiting > maxFeedBytes+1024 {
			t.Fatal(waiting, "bytes wait")
		}
	}
	var buffer []byte
	for event := (calls.Event{}); event.Mask != unix.IN_Q_OVERFLOW; {
		if err := event.Read(in, &buffer); err != nil {
			t.Fatal(err)
		}
	}
}

func TestAMountThatIsGoneGetsNoEvents(t *testing.T) {
	b := newBench(t)
	socket := b.watchRoot(t)
	both := b.mounts
	b.mounts = both[:1]
	b.makeAndRemove(t, "secret")
	b.mounts = both
	b.makeAndRemove(t, "seen")
	var event calls.Event
	if err := event.Read(socket, new([]byte)); err != nil || event.Name != "seen" || event.Mask != unix.IN_CREATE {
		t.Fatal(event, err)
	}
}

func TestAMachineHasOneSocketForEvents(t *testing.T) {
	b := newBench(t)
	socket := b.watchRoot(t)
	again := b.handle(&calls.Request{Arguments: calls.Arguments{Op: calls.Listen}, Mount: readOnly.Key()})
	if unix.Errno(again.Errno) != unix.EEXIST {
		t.Fatal(again)
	}
	_ = socket.Close()
	b.watchRoot(t)
	if watchers := len(b.folder.notices.watchers); watchers != 1 {
		t.Fatal(watchers, "watchers")
	}
}

func FuzzEvents(f *testing.F) {
	f.Add((&calls.Event{Mount: "m", Name: "n"}).Append(nil))
	f.Fuzz(func(t *testing.T, data []byte) {
		new(calls.InodeSet).AddEncoded(data)
		var event, again calls.Event
		if event.Read(bytes.NewReader(data), new([]byte)) != nil {
			return
		}
		if err := again.Read(bytes.NewReader(event.Append(nil)), new([]byte)); err != nil || again != event {
			t.Fatal(event, again, err)
		}
	})
}
