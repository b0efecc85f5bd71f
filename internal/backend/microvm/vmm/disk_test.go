package vmm

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"ramet/internal/backend/microvm/pages"
)

type failer interface{ Fatal(...any) }

func must(t failer, err error) {
	if err != nil {
		t.Fatal(err)
	}
}

func newLayer(t failer) (live, readOnly *os.File) {
	fd, err := unix.MemfdCreate("layer", unix.MFD_CLOEXEC)
	must(t, err)
	readOnly, err = os.Open(fmt.Sprint("/proc/self/fd/", fd))
	must(t, err)
	return os.NewFile(uintptr(fd), "layer"), readOnly
}

func newDisk(t failer, size uint64) (_ *disk, release func()) {
	d := new(disk)
	live, readOnly := newLayer(t)
	d.open(pages.Stack{}, live, readOnly, size)
	return d, func() { closeAll(append(d.frozen.Layers, d.live, d.liveReadOnly)...) }
}

func TestDiskHoldsWhatWasWritten(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const total, first = 64, chunkPages - 32 // across two chunks
		d, release := newDisk(t, (first+total)*pages.Size)
		defer release()
		want := make([]byte, total*pages.Size)
		span := func(t *rapid.T) (part []byte, offset int64) {
			start := rapid.IntRange(0, total-1).Draw(t, "start")
			return want[start*pages.Size:][:rapid.IntRange(1, total-start).Draw(t, "length")*pages.Size], int64(first+start) * pages.Size
		}
		t.Repeat(map[string]func(*rapid.T){
			"write": func(t *rapid.T) {
				part, offset := span(t)
				copy(part, bytes.Repeat([]byte{rapid.Byte().Draw(t, "value")}, len(part)))
				must(t, d.write(part, offset))
			},
			"discard": func(t *rapid.T) {
				part, offset := span(t)
				clear(part)
				must(t, d.discard(offset, int64(len(part))))
			},
			"freeze": func(t *rapid.T) { must(t, d.freeze(newLayer(t))) },
			"": func(t *rapid.T) {
				got := bytes.Repeat([]byte{0xff}, len(want))
				if _, err := d.ReadAt(got, first*pages.Size); err != nil || !bytes.Equal(got, want) {
					t.Fatal("it reads wrong", err)
				}
			},
		})
	})
}

func FuzzBlockRequests(f *testing.F) {
	const size = 8 * pages.Size
	for _, command := range []uint16{nbdRead, nbdWrite, nbdTrim, nbdZero} {
		for _, offset := range []uint64{0, size - pages.Size, size} {
			request, _ := binary.Append(nil, binary.BigEndian, nbdRequest{Magic: nbdRequestMagic, Command: command, Offset: offset, Length: pages.Size})
			f.Add(append(request, make([]byte, pages.Size)...))
		}
	}
	f.Fuzz(func(t *testing.T, requests []byte) {
		d, release := newDisk(t, size)
		defer release()
		serveNBD(struct {
			io.Reader
			io.Writer
		}{bytes.NewReader(requests), io.Discard}, d, d)
		if info, err := d.live.Stat(); err != nil || info.Size() > size {
			t.Fatalf("it has written past the disk's size: %v", err)
		}
	})
}

func FuzzFrames(f *testing.F) {
	const syn = "\x00\x00\x00\x36" + "\x02\x00\x00\x00\x00\x01\x02\x00\x00\x00\x00\x02\x08\x00" +
		"\x45\x00\x00\x28\x00\x00\x00\x00\x40\x06\x00\x00\x0a\x00\x00\x02\x0a\x00\x00\x01" + "\x80\x00\x00\x50\x00\x00\x00\x01\x00\x00\x00\x00\x50\x02\xff\xff\x00\x00\x00\x00"
	f.Add([]byte(syn + syn[:51] + "\x10" + syn[52:]))
	f.Fuzz(func(t *testing.T, frames []byte) {
		gateway, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
		must(t, err)
		defer gateway.Close()
		var c virtualLink
		c.carryOut(bytes.NewReader(frames), gateway)
		for _, packet := range c.flows.resets() {
			if !packet.IsChecksumValid() || segmentIn(packet) == nil {
				t.Fatalf("a reset is %x", packet)
			}
		}
	})
}

func TestBlockProtocolOnTheWire(t *testing.T) {
	const size = 8 * pages.Size
	d, release := newDisk(t, size)
	defer release()
	ones := bytes.Repeat([]byte{1}, pages.Size)
	zeros := make([]byte, pages.Size)
	steps := []struct {
		command        uint16
		offset         uint64
		sent, returned []byte
		errno          byte
	}{
		{command: nbdTrim},
		{command: nbdWrite, sent: ones},
		{command: nbdRead, returned: ones},
		{command: nbdWrite, offset: size, sent: ones, errno: byte(unix.ENOSPC)},
		{command: nbdZero},
		{command: nbdRead, returned: zeros},
	}
	var requests []byte
	want := append([]byte("NBDMAGIC\x00\x00\x42\x02\x81\x86\x12\x53"+"\x00\x00\x10\x00\x00\x00\x00\x00"+"\x00\x00\x00\x61"), make([]byte, 124)...)
	for i, step := range steps {
		request := nbdRequest{Magic: nbdRequestMagic, Command: step.command, Handle: uint64(i), Offset: step.offset, Length: pages.Size}
		requests, _ = binary.Append(requests, binary.BigEndian, request)
		requests = append(requests, step.sent...)
		want = append(want, 0x67, 0x44, 0x66, 0x98, 0, 0, 0, step.errno, 0, 0, 0, 0, 0, 0, 0, byte(i))
		want = append(want, step.returned...)
	}
	var got bytes.Buffer
	serveNBD(struct {
		io.Reader
		io.Writer
	}{bytes.NewReader(requests), &got}, d, d)
	if !bytes.Equal(got.Bytes(), want) {
		t.Fatalf("the %d bytes of the replies differ from the %d wanted", got.Len(), len(want))
	}
}
