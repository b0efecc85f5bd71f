package wire

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"ramet/internal/sys/errdefs"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type fataler interface {
	Fatal(...any)
	Helper()
}

func must(t fataler, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// pipes is a channel. Like a launcher, it keeps the host's ends open between hosts.
type pipes struct {
	guestIn, toGuest, fromGuest, guestOut *os.File
	guest                                 sync.WaitGroup
}

func newPipes(t fataler) *pipes {
	p := new(pipes)
	var in, out error
	p.guestIn, p.toGuest, in = os.Pipe()
	p.fromGuest, p.guestOut, out = os.Pipe()
	must(t, errors.Join(in, out))
	return p
}

func (p *pipes) close() {
	for _, file := range []*os.File{p.toGuest, p.fromGuest, p.guestIn, p.guestOut} {
		_ = file.Close()
	}
	p.guest.Wait()
}

// interruptible is one host's use of a pipe that outlives it.
type interruptible struct{ *os.File }

func (i interruptible) Close() error { return i.SetDeadline(time.Unix(1, 0)) }

func (p *pipes) connect(options Options) (*Host, error) {
	_, _ = p.fromGuest.SetDeadline(time.Time{}), p.toGuest.SetDeadline(time.Time{})
	if options.SilenceLimit == 0 {
		options.SilenceLimit = time.Minute
	}
	return Connect(context.Background(), interruptible{p.fromGuest}, interruptible{p.toGuest}, options)
}

func echo(_ Tag, _ []byte, stream *Stream) error {
	for {
		message, err := stream.Receive()
		if err == nil {
			err = stream.Send(message.Tag, message.Payload)
		}
		if err != nil {
			return nil
		}
	}
}

func serving(t fataler, handle Handler) (*pipes, *Host) {
	p := newPipes(t)
	p.guest.Go(func() { _ = Serve(p.guestIn, p.guestOut, handle) })
	host, err := p.connect(Options{})
	must(t, err)
	return p, host
}

func checkEcho(host *Host, sizes []int) error {
	stream, err := host.Open(1, nil)
	if err != nil {
		return err
	}
	var sender sync.WaitGroup
	defer sender.Wait()
	defer stream.Close(nil)
	payload := func(i int) []byte { return bytes.Repeat([]byte{magic, byte(i)}, sizes[i]/2) }
	sender.Go(func() {
		for i := range sizes {
			_ = stream.Send(Tag(i), payload(i))
		}
	})
	for i := range sizes {
		if message, err := stream.Receive(); err != nil || message.Tag != Tag(i) || !bytes.Equal(message.Payload, payload(i)) {
			return errors.Join(errors.New("a message came back changed"), err)
		}
	}
	return nil
}

func TestStreamsCarryMessagesWhole(t *testing.T) {
	p, host := serving(t, echo)
	defer p.close()
	defer host.Close(io.ErrClosedPipe)
	size := rapid.OneOf(rapid.IntRange(0, 100), rapid.IntRange(0, MaxMessage), rapid.Just(MaxMessage))
	rapid.Check(t, func(t *rapid.T) {
		streams := rapid.SliceOfN(rapid.SliceOfN(size, 0, 8), 1, 4).Draw(t, "sizes")
		results := make(chan error)
		for _, sizes := range streams {
			go func() { results <- checkEcho(host, sizes) }()
		}
		for range streams {
			must(t, <-results)
		}
	})
}

func TestUnreadStreamHoldsUpNoOther(t *testing.T) {
	ended := make(chan error, 1)
	p, host := serving(t, func(method Tag, request []byte, stream *Stream) error {
		if method == 1 {
			return echo(method, request, stream)
		}
		for {
			if err := stream.Send(0, make([]byte, Chunk)); err != nil {
				ended <- err
				return nil
			}
		}
	})
	defer p.close()
	defer host.Close(io.ErrClosedPipe)
	flood, err := host.Open(2, nil)
	must(t, err)
	for range 20 {
		must(t, checkEcho(host, []int{MaxMessage}))
	}
	flood.mu.Lock()
	held := len(flood.inbox) * Chunk
	flood.mu.Unlock()
	flood.Close(errdefs.New(errdefs.Conflict, "enough"))
	if err := <-ended; held == 0 || held > window || !errdefs.Is(err, errdefs.Conflict) {
		t.Fatalf("the host held %d bytes, and the guest was told %v", held, err)
	}
}

// A host may die at any byte of a frame, in either direction.
func TestNewHostFindsTheEdgeOfAFrame(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var opened sync.Map
		p, first := serving(t, func(method Tag, request []byte, stream *Stream) error {
			opened.Store(method, bytes.Clone(request))
			return echo(method, request, stream)
		})
		defer p.close()
		must(t, checkEcho(first, []int{10}))
		first.Close(io.ErrClosedPipe)
		must(t, p.toGuest.SetDeadline(time.Time{}))

		request := rapid.SliceOfN(rapid.SampledFrom([]byte{0, 1, magic}), 0, 300).Draw(t, "request")
		whole := frame{kind: kindOpen, tag: 2, epoch: first.epoch, stream: 99, payload: request}.appendTo(nil)
		_, err := p.toGuest.Write(whole[:rapid.IntRange(0, len(whole)-1).Draw(t, "written")])
		must(t, err)
		_, err = p.guestOut.Write(whole[rapid.IntRange(0, len(whole)).Draw(t, "read"):])
		must(t, err)

		second, err := p.connect(Options{Resync: true})
		must(t, err)
		defer second.Close(io.ErrClosedPipe)
		must(t, checkEcho(second, []int{10, 5000}))
		if got, ran := opened.Load(Tag(2)); ran && !bytes.Equal(got.([]byte), request) {
			t.Fatal("a request that was cut off ran with other content")
		}
	})
}

func TestRequestOfAnOldEpochIsNotRun(t *testing.T) {
	p, host := serving(t, func(method Tag, request []byte, stream *Stream) error {
		if method != 1 {
			t.Error("it ran")
		}
		return echo(method, request, stream)
	})
	defer p.close()
	defer host.Close(io.ErrClosedPipe)
	must(t, host.write(frame{kind: kindOpen, tag: 2, epoch: host.epoch + 1, stream: 7}))
	must(t, checkEcho(host, []int{1}))
}

// hostile plays a guest that says hello, waits for a stream, and then sends what it is given.
func hostile(t fataler, options Options, send func(w io.Writer, epoch uint64)) (*pipes, *Host, *Stream) {
	p := newPipes(t)
	p.guest.Go(func() {
		in := bufio.NewReader(p.guestIn)
		hello, _ := readFrame(in)
		_, _ = p.guestOut.Write(hello.appendTo(nil))
		_, _ = readFrame(in)
		send(p.guestOut, hello.epoch)
	})
	host, err := p.connect(options)
	must(t, err)
	stream, err := host.Open(1, nil)
	must(t, err)
	return p, host, stream
}

func TestFloodsEndTheConnection(t *testing.T) {
	for name, f := range map[string]frame{
		"data":           {kind: kindMessage, stream: 1, payload: make([]byte, Chunk)},
		"empty messages": {kind: kindMessage, stream: 1},
		"strays":         {kind: kindMessage, stream: 2},
		"credits":        {kind: kindCredit, stream: 1, payload: binary.LittleEndian.AppendUint32(nil, window)},
		"empty credits":  {kind: kindCredit, stream: 1, payload: make([]byte, 4)},
		"closes":         {kind: kindClose, stream: 1},
		"opens":          {kind: kindOpen, stream: 1},
		"pings":          {kind: kindPing},
		"pongs":          {kind: kindPong},
	} {
		p, host, _ := hostile(t, Options{}, func(w io.Writer, epoch uint64) {
			f.epoch = epoch
			for err := error(nil); err == nil; {
				_, err = w.Write(f.appendTo(nil))
			}
		})
		if <-host.Done(); !errors.Is(host.Err(), ErrProtocol) {
			t.Errorf("%s: %v", name, host.Err())
		}
		p.close()
	}
}

func TestSilenceEndsTheConnection(t *testing.T) {
	p, host, stream := hostile(t, Options{SilenceLimit: 40 * time.Millisecond}, func(io.Writer, uint64) {})
	defer p.close()
	defer host.Close(io.ErrClosedPipe)
	if _, err := stream.Receive(); !errors.Is(err, ErrSilent) {
		t.Fatal(err)
	}
}

func FuzzReadFrame(f *testing.F) {
	f.Add(frame{kind: kindMessage, tag: 3, epoch: 1 << 60, stream: 5, payload: []byte("hello")}.appendTo(nil))
	f.Add(append([]byte{magic}, bytes.Repeat([]byte{0xff}, 30)...))
	f.Fuzz(func(t *testing.T, data []byte) {
		if decoded, err := readFrame(bufio.NewReader(bytes.NewReader(data))); err == nil && !bytes.HasPrefix(data, decoded.appendTo(nil)) {
			t.Fatalf("%x was taken for %+v", data, decoded)
		}
	})
}

// FuzzHost sends frames whose checksums are right, so that they reach what lies behind the decoder.
func FuzzHost(f *testing.F) {
	f.Add([]byte("\x03\x01\x02hi\x04\x01\x04\x00\x00\x04\x00\x05\x01\x02{}"))
	f.Add([]byte("\x05\x01\x04null\x07\x00\x00"))
	f.Fuzz(func(t *testing.T, script []byte) {
		p, host, stream := hostile(t, Options{}, func(w io.Writer, epoch uint64) {
			for len(script) >= 3 {
				end := min(3+int(script[2]), len(script))
				_, _ = w.Write(frame{kind: kind(script[0]), epoch: epoch, stream: uint32(script[1]), payload: script[3:end]}.appendTo(nil))
				script = script[end:]
			}
			_ = w.(io.Closer).Close()
		})
		defer p.close()
		<-host.Done()
		for received := 0; ; {
			message, err := stream.Receive()
			if err != nil {
				_ = err.Error()
				return
			}
			if received += cost(message.Payload); received > window {
				t.Fatal("the host took more than it had asked for")
			}
		}
	})
}
