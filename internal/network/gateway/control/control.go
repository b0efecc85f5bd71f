// Package control owns the protocol between a server and its gateway. The two are always of the same build.
package control

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"ramet/internal/network/egress"
	"ramet/internal/network/traffic"
	"ramet/internal/network/upstream"
)

// Command is the argument that makes a program the gateway, and FD is where that finds its socket.
const (
	Command = "internal-gateway"
	FD      = 3
)

// Request is a message from the server. It has at most one of its first three fields. The gateway carries requests out in order.
type Request struct {
	Configure *Settings `json:"configure,omitempty"`
	// Attach comes with the descriptor of a virtual link, unless it changes the config of a link that is attached.
	Attach *NetworkConfig `json:"attach,omitempty"`
	// Detach names the machine whose virtual link is to be closed.
	Detach string `json:"detach,omitempty"`

	// Collect names the sandbox whose flow log the reply is to bring, or is empty for all sandboxes.
	Collect   *string `json:"collect,omitempty"`
	WantReply bool    `json:"want_reply,omitempty"`
}

// Reply says that all requests so far are in force.
type Reply struct {
	Traffic map[string][]traffic.Entry `json:"traffic,omitempty"`
	// Resend comes with the flow log of all sandboxes. It names machines whose configs the gateway had no room to keep.
	Resend []string `json:"resend,omitempty"`
}

// Settings hold for every sandbox.
type Settings struct {
	Ceiling  Rules             `json:"ceiling"`
	Upstream upstream.Settings `json:"upstream"`
	// MemoryBytes is all that the gateway may use. Only the first Configure sets it.
	MemoryBytes int64 `json:"memory_bytes"`
	// The authority that guests with secrets trust, in DER and PKCS #8.
	Authority    []byte `json:"authority"`
	AuthorityKey []byte `json:"authority_key"`
}

// Rules are an operator's egress rules, for the server or for one project.
type Rules struct {
	egress.Lists
	// Open is what may be reached of all that is closed by default.
	Open []string `json:"open,omitempty"`
}

// Layer compiles the rules.
func (r Rules) Layer(owner, fieldPrefix string) (egress.Layer, error) {
	return egress.NewLayer(owner, fieldPrefix, r.Lists, r.Open)
}

// NetworkConfig says what one machine may do on the network.
type NetworkConfig struct {
	MachineID string `json:"machine_id"`
	SandboxID string `json:"sandbox_id"`
	Project   string `json:"project"`
	// Reattached says that the virtual link was attached to an earlier gateway.
	Reattached bool `json:"reattached,omitempty"`

	Disabled bool           `json:"disabled,omitempty"`
	Ceiling  Rules          `json:"ceiling,omitzero"`
	Lists    egress.Lists   `json:"lists,omitzero"`
	Limits   traffic.Limits `json:"limits,omitzero"`
	Secrets  []Secret       `json:"secrets,omitempty"`
	// Link names a private network, and is unique across projects. The other members know this sandbox as Name, or by its id.
	Link string `json:"link,omitempty"`
	Name string `json:"name,omitempty"`
	// KnownNames are the names of addresses that the guest may know from an earlier machine or gateway.
	KnownNames map[string]string `json:"known_names,omitempty"`
}

// Secret is a header to put into the requests for some hosts.
type Secret struct {
	Hosts []string `json:"hosts"`
	// Except has names among Hosts that do not get it.
	Except []string `json:"except,omitempty"`
	Header string   `json:"header"`
	Value  string   `json:"value"`
	// Hidden are the texts to redact from responses.
	Hidden []string `json:"hidden"`
}

const maxMessageBytes = 32 << 20

// Conn carries messages as a length and JSON. A file travels with the length.
type Conn struct{ *net.UnixConn }

// NewConn takes over a stream socket.
func NewConn(fd int) (Conn, error) {
	file := os.NewFile(uintptr(fd), "gateway")
	defer file.Close()
	conn, err := net.FileConn(file)
	socket, ok := conn.(*net.UnixConn)
	if !ok {
		return Conn{}, errors.Join(errors.New("only a server starts a gateway"), err)
	}
	return Conn{socket}, nil
}

// Send writes a message with at most one file, which the caller keeps. Only one may run at a time.
func (c Conn) Send(message any, fds ...int) error {
	body, err := json.Marshal(message)
	if err != nil {
		return err
	}
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	framed := append(binary.LittleEndian.AppendUint32(nil, uint32(len(body))), body...)
	n, _, err := c.WriteMsgUnix(framed, rights, nil)
	if err == nil && n < len(framed) {
		_, err = c.Write(framed[n:])
	}
	return err
}

// Receive reads a message that brings no file. Only one may run at a time.
func (c Conn) Receive(message any) error {
	_, err := c.receive(message, nil)
	return err
}

// ReceiveWithFile also returns the message's file, or -1.
func (c Conn) ReceiveWithFile(message any) (fd int, err error) {
	return c.receive(message, make([]byte, unix.CmsgSpace(4)))
}

func (c Conn) receive(message any, rights []byte) (fd int, err error) {
	var length [4]byte
	n, rightsSize, _, _, err := c.ReadMsgUnix(length[:], rights)
	if err != nil {
		return -1, err
	}
	fd = singleDescriptor(rights[:rightsSize])
	if _, err := io.ReadFull(c, length[n:]); err != nil {
		return fd, err
	}
	size := binary.LittleEndian.Uint32(length[:])
	if size > maxMessageBytes {
		return fd, fmt.Errorf("a message of %d bytes is past the limit", size)
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(c, body); err != nil {
		return fd, err
	}
	return fd, json.Unmarshal(body, message)
}

// singleDescriptor returns -1 unless a control message has exactly one descriptor.
func singleDescriptor(rights []byte) int {
	messages, err := unix.ParseSocketControlMessage(rights)
	if err != nil || len(messages) != 1 {
		return -1
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err != nil || len(fds) != 1 {
		return -1
	}
	return fds[0]
}
