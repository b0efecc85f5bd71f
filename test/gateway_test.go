package test

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"ramet/internal/app/server"
	"ramet/internal/sys/jail"
	ramet "ramet/sdk/go"
)

func trafficLimits(t *testing.T, w *internet, b *box) {
	refused(t, errorOf(b.sandbox.SetNetwork(bounded(t), ramet.Network{Egress: ramet.Egress{MaxConnections: 513}})), ramet.InvalidArgument, "at most 512")
	b.setNetwork(ramet.Network{Egress: ramet.Egress{MaxConnections: 100}})
	must(t, b.server.SetCeiling(bounded(t), "default", ramet.Ceiling{Egress: ramet.Egress{MaxConnections: 2}}))
	b.holdConnection("ok.test")
	second := b.holdConnection("ok.test")
	equal(t, b.probe("tcp:ok.test:80", "udp:ok.test:7"), "refused refused")
	must(t, b.process(second).Kill(bounded(t)))
	b.await("curl -s ok.test")

	// A limit can only make it slower, however busy the host is.
	w.web.HandleFunc("/300k", func(out http.ResponseWriter, r *http.Request) {
		if n, _ := io.Copy(io.Discard, r.Body); n == 0 {
			_, _ = out.Write(make([]byte, 300<<10))
		}
	})
	must(t, b.server.SetCeiling(bounded(t), "default", ramet.Ceiling{}))
	b.setNetwork(ramet.Network{Egress: ramet.Egress{MaxKiBPerSecond: 400}})
	for _, transfer := range []string{"-o f", "--data-binary @f"} {
		seconds, err := strconv.ParseFloat(b.curl("-w '%{time_total}' ok.test/300k "+transfer), 64)
		equal(t, []any{seconds > 0.5, err}, []any{true, nil})
	}

	// A flood of refusals has a bound, and pushes nothing else out of the record.
	b.setNetwork(only("ok.test"))
	b.run(`python3 -c 'import socket
for port in range(1000, 2200): socket.socket().connect_ex(("` + siteB + `", port))'`)
	lines, entries := b.traffic()
	contains(t, lines, "tcp ok.test "+siteA+":7 allowed")
	contains(t, lines, "other  :0 refused")
	equal(t, len(slices.DeleteFunc(entries, func(e ramet.Traffic) bool { return e.Outcome != "refused" })), 1001)
}

func linkedSandboxes(t *testing.T, w *internet, outsider *box) {
	s, linked := outsider.server, ramet.Network{Link: "app", Egress: ramet.Egress{Allow: []string{}}}
	db, web := s.box(ramet.CreateOptions{Name: "DB", Network: linked}), s.box(ramet.CreateOptions{Network: linked})
	db.t, web.t = t, t
	db.start(ramet.Command{User: "root", Argv: []string{"python3", "-c", `
import socket, socketserver, threading
class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        while data := self.request.recv(100): self.request.send(data)
u = socket.socket(type=socket.SOCK_DGRAM); u.bind(("", 7))
threading.Thread(target=socketserver.ThreadingTCPServer(("", 7), Echo).serve_forever).start()
while True: u.sendto(*u.recvfrom(65535))`}})
	web.await("bash -c '</dev/tcp/db/7'")
	equal(t, web.probe("tcp:"+db.sandbox.ID+":7", "udp:db:7", "tcp:db:8", "tcp:ok.test:80"), "open 60000 refused unknown")
	address := strings.Fields(web.run("getent ahostsv4 db"))[0]

	theirs, err := s.tenant().Create(bounded(t), ramet.CreateOptions{Network: linked})
	must(t, err)
	elsewhere := s.box(ramet.CreateOptions{Network: ramet.Network{Link: "other"}})
	for _, stranger := range []*box{outsider, elsewhere, {t: t, sandbox: theirs}} {
		equal(t, stranger.probe("tcp:db:7", "tcp:"+address+":7", "udp:"+address+":7"), "unknown refused refused")
	}
	must(t, theirs.Delete(bounded(t)))
	equal(t, w.saw("dns"), nil)

	held := web.holdConnection("db")
	db.pause()
	equal(t, web.finish(held).Stdout, wasReset)
	db.run("true")
	web.fork(1)[0].holdConnection(address)
	held = web.holdConnection(address)
	db.setNetwork(ramet.Network{})
	equal(t, web.finish(held).Stdout, wasReset)
	// Leaving a link in the middle of a flood harms nobody.
	db.setNetwork(linked)
	web.start(ramet.Command{Line: `python3 -c 'import socket
s = socket.socket(type=socket.SOCK_DGRAM)
for _ in range(10**6): s.sendto(b"x", ("` + address + `", 9))'`})
	for range 20 {
		web.setNetwork(ramet.Network{Disabled: true})
		web.setNetwork(linked)
	}
	lines, _ := web.traffic()
	contains(t, lines, "tcp DB "+address+":7 allowed")
}

func largeTransfers(t *testing.T, w *internet, b *box) {
	const size = 24 << 20
	w.web.HandleFunc("/large", func(out http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			_, _ = io.Copy(out, randomStream(size, 1))
		} else {
			_, _ = io.WriteString(out, hashOf(t, r.Body))
		}
	})
	want := fmt.Sprintf("%x", sha256.Sum256(randomBytes(size, 1)))
	for _, network := range []ramet.Network{{}, only("ok.test")} {
		b.setNetwork(network)
		equal(t, b.run("curl -s ok.test/large -o f; sha256sum <f; curl -s -T f ok.test/large"), want+"  -\n"+hashOf(t, randomStream(size, 1)))
	}
	equal(t, b.run("seq 40 | xargs -P 40 -I@ sh -c 'curl -s ok.test/large | head -c 1M | cmp -n 1M f && echo same' | uniq -c | xargs"), "40 same")
	_, entries := b.traffic()
	web := entries[slices.IndexFunc(entries, func(e ramet.Traffic) bool { return e.Port == 80 })]
	equal(t, []bool{web.Count == 44, web.SentBytes > 2*size, web.SentBytes < 2*size+1<<20, web.ReceivedBytes > 2*size}, []bool{true, true, true, true})
}

func TestOutsideConnectionsAreResetNotEnded(t *testing.T) {
	w := newInternet(t)
	w.serveSmallServices()
	// Only its end would say how long this answer is.
	finish := make(chan bool)
	w.serveTCP(81, func(conn *net.TCPConn) {
		_, _ = conn.Read(make([]byte, 4096))
		_, _ = conn.Write([]byte("HTTP/1.0 200 OK\r\n\r\nhalf\n"))
		if <-finish {
			_, _ = conn.Write([]byte("whole\n"))
		} else {
			_ = conn.SetLinger(0)
		}
	})
	w.serveTCP(82, func(conn *net.TCPConn) {
		_, err := io.Copy(io.Discard, conn)
		w.note("upload %v", err)
	})
	s := startServerProcess(t, w.flags()...)
	b := s.box(ramet.CreateOptions{Network: without(siteB)})
	download := func() string {
		id := b.start(ramet.Command{Line: "curl -sN ok.test:81"})
		b.awaitOutput(id, "half")
		return id
	}
	const receiveFailed = 56
	id := download()
	child := b.fork(1)[0]
	equal(t, child.finish(id).ExitCode, receiveFailed)
	finish <- true
	equal(t, []any{b.finish(id).Stdout, b.finish(id).ExitCode}, []any{"half\nwhole\n", 0})
	id = download()
	finish <- false
	equal(t, b.finish(id).ExitCode, receiveFailed)
	// The same where the gateway reads the requests.
	b.setNetwork(without(siteB, "other.test"))
	id = b.start(ramet.Command{Line: "curl -sN --http1.0 ok.test:81"})
	b.awaitOutput(id, "half")
	finish <- false
	equal(t, b.finish(id).ExitCode, receiveFailed)

	b.traffic() // A crash may lose the last two seconds of the record.
	gatewayDir := func() string { return processesOf(s.dataDir, "gateway")[0] }
	for name, interrupt := range map[string]func(){
		"a pause":           b.pause,
		"a crash":           func() { s.kill(); s.startProcess(w.flags()...) },
		"a restart":         func() { must(t, s.stop()); s.startProcess(w.flags()...) },
		"a gateway's crash": func() { must(t, syscall.Kill(pidOf(gatewayDir()), syscall.SIGKILL)) },
	} {
		t.Log("after", name)
		held := b.holdConnection("ok.test")
		b.start(ramet.Command{Line: "exec 3>/dev/tcp/ok.test/82; echo half >&3; sleep 1000"})
		eventually(t, "the upload has begun", func() bool { return w.saw(":82") != nil })
		interrupt()
		equal(t, b.finish(held).Stdout, wasReset)
		eventually(t, "the upload is reset", func() bool { return w.saw("reset by peer") != nil })
		equal(t, b.probe("tcp:ok.test:80", "tcp:"+siteB+":80"), "open refused")
	}
	lines, _ := b.traffic()
	contains(t, lines, "tcp ok.test "+siteA+":81 allowed")

	equal(t, []string{strings.Fields(statusOf(gatewayDir(), "Uid"))[0], statusOf(gatewayDir(), "CapPrm")}, []string{itoa(jail.GatewayUID), "0000000000000000"})
	equal(t, glob(gatewayDir()+"/root/*"), nil)
	environment, _ := os.ReadFile(gatewayDir() + "/environ")
	equal(t, strings.Contains(string(environment), adminKey), false)
}

func TestUpstreamProxies(t *testing.T) {
	w := newInternet(t)
	w.serveSmallServices()
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "conf"), []byte("Port 3128\nBasicAuth team s3cret\nConnectPort 443\nConnectPort 2222\nLogLevel Critical\n"), 0o644))
	must(t, os.WriteFile(filepath.Join(dir, "hosts"), []byte(siteB+" only-there.ok.test\n"), 0o644))
	// The proxies know a name that the server's resolver does not.
	withHosts := []string{"unshare", "-m", "sh", "-c", `mount --bind "$0" /etc/hosts && exec "$@"`, filepath.Join(dir, "hosts")}
	w.run(proxyAddress+":3128", append(withHosts, "tinyproxy", "-d", "-c", filepath.Join(dir, "conf"))...)
	w.run(proxyAddress+":1080", append(withHosts, "microsocks", "-u", "team", "-P", "s3cret")...)
	w.name("proxy.corp.test", "A "+proxyAddress)
	must(t, ip("route add unreachable "+siteA, "route add unreachable "+siteB))
	defer func() { must(t, ip("route del unreachable "+siteA, "route del unreachable "+siteB)) }()

	for _, proxy := range []string{"http://team:s3cret@proxy.corp.test:3128", "socks5://team:s3cret@" + proxyAddress} {
		for _, resolves := range []bool{false, true} {
			t.Run(fmt.Sprint(proxy[:4], " resolves ", resolves), func(t *testing.T) {
				s := startServer(t, w.options, func(o *server.Options) {
					o.Network.Proxy, o.Network.ProxyResolves, o.Network.Ceiling.Open = proxy, resolves, []string{"wiki.corp.test"}
				})
				b := s.box(ramet.CreateOptions{Network: only("*.ok.test", "*.corp.test", "198.51.100.0/24", metadataAddress)})
				equal(t, b.probe("banner:"+siteA+":2222", "udp:"+siteA+":7", "tcp:"+metadataAddress+":443", "tcp:other.test:443"), "SSH-2.0 refused refused unknown")
				equal(t, b.curl("wiki.corp.test"), "wiki.corp.test at "+intranet)
				if !resolves {
					equal(t, b.curl("https://api.ok.test"), "api.ok.test at "+siteA)
					return
				}
				equal(t, b.curl("https://only-there.ok.test only-there.ok.test"), strings.Repeat("only-there.ok.test at "+siteB, 2))
				contains(t, b.curl("only-there.ok.test -H 'Host: "+metadataAddress+"'"), "refused")
				contains(t, b.curl("only-there.ok.test --request-target x:http://"+metadataAddress+"/"), "refused")
				equal(t, w.saw("dns only-there"), nil)
			})
		}
	}
}
