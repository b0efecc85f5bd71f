package test

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"ramet/internal/app/server"
	ramet "ramet/sdk/go"
)

// hoard opens connections, runs a statement with each as s, and then holds them without reading.
func (b *box) hoard(count, port int, statement string) (opened int) {
	b.t.Helper()
	id := b.start(ramet.Command{Argv: []string{"python3", "-uc", fmt.Sprintf(`
import socket, time
held = []
for _ in range(%d):
    try:
        s = socket.socket(); s.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096); s.connect(("ok.test", %d)); held.append(s); %s
    except OSError: pass
open("/tmp/opened", "w").write(str(len(held))); print("done"); time.sleep(1000)`, count, port, statement)}})
	b.awaitOutput(id, "done")
	_, err := fmt.Sscan(b.run("cat /tmp/opened"), &opened)
	must(b.t, err)
	return opened
}

func (b *box) awaitTraffic(text string) {
	b.t.Helper()
	eventually(b.t, "the record has "+text, func() bool {
		lines, _ := b.traffic()
		return strings.Contains(lines, text)
	})
}

func TestNoProjectCanTakeTheGateway(t *testing.T) {
	w := newInternet(t)
	w.serveSmallServices()
	w.serveTCP(81, func(conn *net.TCPConn) { _, _ = conn.Write(make([]byte, 4<<20)) })
	// The connections may take 56 MiB of this, which is 298 idle ones.
	s := startServer(t, w.options, func(o *server.Options) { o.Network.MemoryMiB = 128 })
	theirs, err := s.tenant().Create(bounded(t), ramet.CreateOptions{})
	must(t, err)
	defer func() { must(t, theirs.Delete(bounded(t))) }()
	neighbour := &box{t: t, server: s, sandbox: theirs}
	gatewayDir := processesOf(s.dataDir, "gateway")[0]
	held := neighbour.holdConnection("ok.test")
	const short = "refused the gateway is short of memory, and this project holds the most"
	unharmed := func(t *testing.T, hog *box) {
		hog.awaitTraffic(short)
		equal(t, neighbour.probe("tcp:ok.test:80", "udp:ok.test:7"), "open 60000")
		equal(t, neighbour.process(held).Exit, nil)
		equal(t, processesOf(s.dataDir, "gateway"), []string{gatewayDir})
	}
	var fields strings.Builder
	for i := range 10000 {
		fmt.Fprintf(&fields, "h%d:1\r\n", i)
	}
	w.serveTCP(82, func(conn *net.TCPConn) {
		_, _ = conn.Read(make([]byte, 4096))
		_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n"+fields.String())
		_, _ = io.Copy(io.Discard, conn)
	})
	w.web.HandleFunc("/never", func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })

	for name, test := range map[string]func(*testing.T, *box){
		"idle connections": func(t *testing.T, hog *box) {
			opened := hog.hoard(320, 7, "pass")
			equal(t, opened > 280 && opened < 300, true)
			equal(t, neighbour.hoard(20, 7, "pass"), 20)
		},
		"unread downloads": func(_ *testing.T, hog *box) { hog.hoard(150, 81, "pass") },
		"unfinished headers of requests": func(_ *testing.T, hog *box) {
			hog.setNetwork(only("ok.test"))
			hog.hoard(50, 80, `s.sendall(b"GET / HTTP/1.1\r\n" + b"h: " + b"x" * 100000)`)
		},
		"unfinished headers of answers": func(_ *testing.T, hog *box) {
			hog.setNetwork(only("ok.test"))
			hog.hoard(50, 82, `s.sendall(b"GET / HTTP/1.1\r\nHost: ok.test\r\n\r\n")`)
		},
		"streams of HTTP/2": func(t *testing.T, hog *box) {
			must(t, errorOf(s.SetSecret(bounded(t), "KEY", secretValue, ramet.Binding{Hosts: []string{"ok.test"}})))
			hog.setNetwork(ramet.Network{Secrets: []string{"KEY"}})
			hog.start(ramet.Command{Argv: []string{"node", "-e", `
for (let i = 0; i < 8; i++) {
  const session = require("http2").connect("https://ok.test").on("error", () => {});
  for (let j = 0; j < 32; j++) session.request({ ":method": "POST", ":path": "/never" }).on("error", () => {});
}`}})
		},
	} {
		t.Run(name, func(t *testing.T) {
			hog := s.box(usual)
			hog.t = t
			defer func() { must(t, hog.sandbox.Delete(bounded(t))) }()
			test(t, hog)
			unharmed(t, hog)
		})
	}

	t.Run("large rules count, and come back once there is room", func(t *testing.T) {
		hog := s.box(usual)
		hog.hoard(320, 7, "pass")
		names := []string{"ok.test"}
		for i := range 999 {
			names = append(names, fmt.Sprint(strings.Repeat(strings.Repeat("x", 60)+".", 4), "n", i))
		}
		hog.setNetwork(only(names...))
		hog.awaitTraffic("its rules and secrets have no room")
		equal(t, neighbour.process(held).Exit, nil)
		// The sandbox's connections have been reset, which has made room.
		eventually(t, "the rules are back", func() bool { return hog.probe("tcp:ok.test:80", "tcp:other.test:80") == "open unknown" })
	})

	t.Run("a closed connection still sends its queue", func(t *testing.T) {
		const size = 256 << 10
		closed, sum := make(chan bool), make(chan string, 1)
		w.serveTCP(83, func(conn *net.TCPConn) {
			_ = conn.SetReadBuffer(32 << 10)
			_ = conn.CloseWrite()
			<-closed
			sum <- hashOf(t, conn)
		})
		b := s.box(usual)
		b.run(fmt.Sprintf("head -c %d /dev/zero >/dev/tcp/ok.test/83", size))
		eventually(t, "the gateway has taken it all", func() bool {
			_, entries := b.traffic()
			return len(entries) > 0 && entries[0].SentBytes == size
		})
		must(t, b.sandbox.Delete(bounded(t)))
		close(closed)
		equal(t, <-sum, hashOf(t, bytes.NewReader(make([]byte, size))))
	})
	equal(t, statusOf(gatewayDir, "Seccomp"), "2")
}
