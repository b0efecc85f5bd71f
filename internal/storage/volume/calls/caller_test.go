package calls

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

// connect gives a caller a new server, and returns the server's end of the socket.
func connect(t *testing.T, c *Caller) *os.File {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	c.Connect(ends[1], true)
	server := os.NewFile(uintptr(ends[0]), "server")
	t.Cleanup(func() { _ = server.Close() })
	return server
}

// callAndDie starts a call, and has its server die after reading it.
func callAndDie(t *testing.T, c *Caller, op Op) <-chan Reply {
	server := connect(t, c)
	replies := make(chan Reply, 1)
	go func() { replies <- c.Call(&Request{Arguments: Arguments{Op: op}}, make([]byte, 16)) }()
	if err := new(Request).Read(server, new([]byte)); err != nil {
		t.Fatal(err)
	}
	_ = server.Close()
	return replies
}

func TestACallFailsIfNoServerIsExpected(t *testing.T) {
	if reply := new(Caller).Call(&Request{}, nil); unix.Errno(reply.Errno) != unix.ESTALE {
		t.Fatal(unix.Errno(reply.Errno))
	}
}

func TestAnAppendThatMayBeDoneIsNotRepeated(t *testing.T) {
	if reply := <-callAndDie(t, new(Caller), Append); unix.Errno(reply.Errno) != unix.EIO {
		t.Fatal(unix.Errno(reply.Errno))
	}
}

func TestAReadGoesOnWithTheNextServer(t *testing.T) {
	c := new(Caller)
	replies := callAndDie(t, c, Read)
	server := connect(t, c)
	if err := new(Request).Read(server, new([]byte)); err != nil {
		t.Fatal(err)
	}
	if _, err := server.Write((&Reply{Data: []byte("data")}).Append(nil)); err != nil {
		t.Fatal(err)
	}
	if reply := <-replies; reply.Errno != 0 || string(reply.Data) != "data" {
		t.Fatalf("%+v", reply)
	}
}
