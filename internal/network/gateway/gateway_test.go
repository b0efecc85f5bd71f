package gateway

import (
	"bytes"
	"encoding/binary"
	"io"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"pgregory.net/rapid"

	"ramet/internal/network/egress"
	"ramet/internal/network/gateway/budget"
	"ramet/internal/network/gateway/control"
	"ramet/internal/network/traffic"
	"ramet/internal/network/upstream"
)

// closedLink can dial nothing and has no resolver, whatever it is sent.
func closedLink(t testing.TB) *virtualLink {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		t.Fatal(err)
	}
	_ = unix.Close(ends[1])
	g := &gateway{budget: budget.New(budget.Amount{1 << 30, 100, 100})}
	g.host.Store(&hostConfig{Dialer: new(upstream.Dialer)})
	link := g.newVirtualLink(&control.NetworkConfig{SandboxID: "a", Link: "l", Lists: egress.Lists{Allow: []string{"a.test"}}, Limits: traffic.Limits{Connections: 8}}, ends[0])
	t.Cleanup(link.close)
	return link
}

func fromGuest(protocol uint8, to netip.Addr, payload []byte) []byte {
	ip := make(header.IPv4, header.IPv4MinimumSize)
	ip.Encode(&header.IPv4Fields{TotalLength: uint16(len(ip) + len(payload)), TTL: 64, Protocol: protocol, SrcAddr: toStack(guestAddress), DstAddr: toStack(to)})
	return append(ip, payload...)
}

func question(name string) []byte {
	packed, _ := new(dns.Msg).SetQuestion(name, dns.TypeA).Pack()
	return packed
}

func FuzzPackets(f *testing.F) {
	syn := make(header.TCP, header.TCPMinimumSize)
	syn.Encode(&header.TCPFields{SrcPort: 1000, DstPort: 53, DataOffset: header.TCPMinimumSize, Flags: header.TCPFlagSyn, WindowSize: 1000})
	for _, to := range []netip.Addr{gatewayAddress, netip.MustParseAddr("198.51.100.1"), hashInto(memberRange, "a")} {
		query := question("a.test.")
		f.Add(fromGuest(unix.IPPROTO_TCP, to, syn))
		f.Add(fromGuest(unix.IPPROTO_UDP, to, append(binary.BigEndian.AppendUint16([]byte{1, 0, 0, 53}, uint16(8+len(query))), append([]byte{0, 0}, query...)...)))
		f.Add(fromGuest(unix.IPPROTO_ICMP, to, []byte{8, 0, 0, 0, 0, 0, 0, 0}))
	}
	link := closedLink(f)
	f.Fuzz(func(t *testing.T, packet []byte) {
		link.handlePacket(buffer.NewViewWithData(packet))
		for _, entry := range link.gateway.flowLog.Take("")["a"] {
			if entry.Outcome != traffic.Refused && entry.Protocol != traffic.DNS && entry.Name != "a" {
				t.Fatalf("it has tried to reach %+v", entry)
			}
		}
	})
}

func FuzzQuestions(f *testing.F) {
	for _, name := range []string{"a.test.", "b.test.", "a.", "host.internal.", `a\.test.`, "1.0.0.10.in-addr.arpa."} {
		f.Add(question(name))
	}
	link := closedLink(f)
	f.Fuzz(func(t *testing.T, query []byte) {
		var reply dns.Msg
		// A server failure means that it would have asked a resolver.
		if reply.Unpack(link.replyTo(t.Context(), query, traffic.UDP)) == nil && reply.Rcode == dns.RcodeServerFailure && !strings.EqualFold(reply.Question[0].Name, "a.test.") {
			t.Fatalf("it would look %q up", reply.Question[0].Name)
		}
	})
}

type silent struct{ stream }

func (silent) Read([]byte) (int, error) { return 0, io.EOF }

func FuzzClientHellos(f *testing.F) {
	name := []byte{0, 0, 0, 11, 0, 9, 0, 0, 6, 'a', '.', 't', 'e', 's', 't'}
	hello := slices.Concat([]byte{3, 3}, make([]byte, 32), []byte{0, 0, 2, 0xc0, 0x2b, 1, 0, 0, byte(len(name))}, name)
	clientHello := slices.Concat([]byte{tlsHandshakeRecord, 3, 1, 0, byte(4 + len(hello)), 1, 0, 0, byte(len(hello))}, hello)
	if got, err := (&peekedStream{stream: silent{}, peeked: clientHello}).serverName(); got != "a.test" {
		f.Fatalf("got %q, %v", got, err)
	}
	f.Add(clientHello)
	f.Fuzz(func(t *testing.T, sent []byte) {
		p := &peekedStream{stream: silent{}, peeked: slices.Clone(sent)}
		_, _ = p.serverName()
		if passedOn, _ := io.ReadAll(p); !bytes.Equal(passedOn, sent) {
			t.Fatal("looking at the clientHello has changed it")
		}
	})
}

func TestSecretsAreRedactedHoweverTheyAreCut(t *testing.T) {
	const secret = "s3cr3t-t0ken"
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOf(rapid.SampledFrom([]string{secret, secret[:5], secret[5:], "\n", "x"})).Draw(t, "text"), "")
		var pieces []io.Reader
		for piece := range slices.Chunk([]byte(text), rapid.IntRange(1, 20).Draw(t, "size")) {
			pieces = append(pieces, bytes.NewReader(piece))
		}
		got, err := io.ReadAll(&redactingReader{ReadCloser: io.NopCloser(io.MultiReader(pieces...)), secrets: [][]byte{[]byte(secret)}})
		if want := strings.ReplaceAll(text, secret, strings.Repeat("*", len(secret))); string(got) != want || err != nil {
			t.Fatalf("got %q, %v; want %q", got, err, want)
		}
	})
}

func TestHoldingBackTellsNothingOfTheSecret(t *testing.T) {
	for _, guess := range []string{"a line\nand then s3cr3t", "a line\nand then wrong!"} {
		n, _ := (&redactingReader{ReadCloser: io.NopCloser(strings.NewReader(guess)), secrets: [][]byte{[]byte("s3cr3t-t0ken")}}).Read(make([]byte, 100))
		if n != len(guess)-len("s3cr3t-t0ken")+1 {
			t.Errorf("%q: %d bytes came at first", guess, n)
		}
	}
}

func TestASecondAttachLeaksNoDescriptor(t *testing.T) {
	link := closedLink(t)
	link.gateway.virtualLinks = map[string]*virtualLink{"m": link}
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(ends[1])
	link.gateway.attach(&control.NetworkConfig{MachineID: "m", SandboxID: "a", Disabled: true}, ends[0])
	if _, err := unix.Read(ends[1], make([]byte, 1)); err != nil {
		t.Errorf("the gateway's end is still open: %v", err)
	}
}
