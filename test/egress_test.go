package test

import (
	_ "embed"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"

	"ramet/internal/app/server"
	ramet "ramet/sdk/go"
)

//go:embed testdata/probe.py
var probeProgram string

// probe returns a word for each attempt; see testdata/probe.py.
func (b *box) probe(attempts ...string) string {
	b.t.Helper()
	result := b.exec(ramet.Command{Argv: append([]string{"python3", "-c", probeProgram}, attempts...)})
	return strings.TrimSpace(result.Stdout + result.Stderr)
}

// curl returns what curl prints, or its exit code if that is not 0.
func (b *box) curl(arguments string) string {
	b.t.Helper()
	return strings.TrimSpace(b.run("curl -s -m 30 " + arguments + " || echo exit $?"))
}

// What curl says when a name is unknown, a connection is refused, or a TLS greeting is cut off.
const unknownName, notConnected, greetingCut = "exit 6", "exit 7", "exit 35"

func (b *box) setNetwork(network ramet.Network) {
	b.t.Helper()
	must(b.t, errorOf(b.sandbox.SetNetwork(bounded(b.t), network)))
}

func only(rules ...string) ramet.Network {
	return ramet.Network{Egress: ramet.Egress{Allow: append([]string{}, rules...)}}
}

func without(rules ...string) ramet.Network { return ramet.Network{Egress: ramet.Egress{Deny: rules}} }

// traffic returns the entries of the record, as lines without their numbers.
func (b *box) traffic() (lines string, entries []ramet.Traffic) {
	b.t.Helper()
	entries, err := b.sandbox.Traffic(bounded(b.t))
	must(b.t, err)
	for _, e := range entries {
		lines += fmt.Sprintf("%s %s %s:%d %s %s\n", e.Protocol, e.Name, e.Address, e.Port, e.Outcome, e.Reason)
	}
	return lines, entries
}

// serveSmallServices adds a banner on 2222, and an echo on TCP and UDP port 7.
func (w *internet) serveSmallServices() {
	w.serveTCP(2222, func(conn *net.TCPConn) {
		_, _ = conn.Write([]byte("SSH-2.0"))
		_, _ = io.Copy(io.Discard, conn)
	})
	w.serveTCP(7, func(conn *net.TCPConn) { _, _ = io.Copy(conn, struct{ io.Reader }{conn}) })
	for _, address := range []string{siteA, intranet} {
		socket := w.listenUDP(address + ":7")
		go func() {
			buffer := make([]byte, 1<<16)
			for n, from, err := socket.ReadFrom(buffer); err == nil; n, from, err = socket.ReadFrom(buffer) {
				w.note("udp %s", socket.LocalAddr())
				_, _ = socket.WriteTo(buffer[:n], from)
			}
		}()
	}
}

// eachOnItsOwn runs tests on one server, each with a new sandbox and an empty log.
func eachOnItsOwn(t *testing.T, w *internet, s *testServer, tests map[string]func(*testing.T, *internet, *box)) {
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			b := s.box(usual)
			b.t = t
			w.saw("")
			test(t, w, b)
			must(t, s.SetCeiling(bounded(t), "default", ramet.Ceiling{}))
			s.deleteAllBut("")
		})
	}
}

func TestEgress(t *testing.T) {
	w := newInternet(t)
	w.serveSmallServices()
	s := startServer(t, w.options, func(o *server.Options) { o.Listen, o.Network.Ceiling.Deny = "0.0.0.0:0", []string{"*:25"} })
	eachOnItsOwn(t, w, s, map[string]func(*testing.T, *internet, *box){
		"the internet is open": openByDefault, "the rest is closed": closedByDefault, "domains": allowedDomains, "false names": falseNames,
		"addresses and ports": allowedAddresses, "deny lists": deniedNames, "changes": changingRules, "the operator": operatorsCeiling,
		"malformed rules": malformedRules, "limits": trafficLimits, "links": linkedSandboxes, "large transfers": largeTransfers,
		"rules of snapshots": rulesOfSnapshots, "rules of steps and forks": rulesOfStepsAndForks, "rules of templates": rulesOfTemplates,
	})
}

func openByDefault(t *testing.T, w *internet, b *box) {
	equal(t, b.curl("http://ok.test https://other.test"), "ok.test at "+siteA+"other.test at "+siteB)
	w.name("big.test", slices.Repeat([]string{"TXT " + strings.Repeat("x", 200)}, 10)...)
	equal(t, b.probe("udp:ok.test:7", "banner:"+siteB+":2222", "dns:other.test:15", "dnstcp:ok.test:1", "dnstcp:big.test:16", "tcp:nowhere.test:80", "tcp:ok.test:81", "udp:ok.test:9"),
		"60000 SSH-2.0 rcode0/1 rcode0/2 rcode0/10 unknown refused refused")
	lines, entries := b.traffic()
	contains(t, lines, "tcp ok.test "+siteA+":81 failed connect: connection refused")
	contains(t, lines, "dns nowhere.test :0 failed NXDOMAIN")
	udp := entries[slices.IndexFunc(entries, func(e ramet.Traffic) bool { return e.Protocol == "udp" && e.Port == 7 })]
	equal(t, []int64{udp.Count, udp.SentBytes, udp.ReceivedBytes}, []int64{1, 60000, 60000})
	// Its own servers are still its own.
	b.start(ramet.Command{Line: "python3 -m http.server 8000"})
	b.await("curl -sf 192.0.0.2:8000")
}

func closedByDefault(t *testing.T, w *internet, b *box) {
	api := b.server.url[strings.LastIndex(b.server.url, ":"):]
	closed := []string{
		"tcp:" + intranet + ":80", "udp:" + intranet + ":7", "tcp:" + metadataAddress + ":80", "tcp:" + hostAddress + api, "tcp:host.internal" + api, "tcp:192.0.0.1" + api,
		"tcp:::ffff:" + metadataAddress + ":80", "tcp:::ffff:" + hostAddress + api, "tcp:127.0.0.1" + api, "tcp:0xa090005:80", "tcp:240.0.0.1:80", "tcp:248.0.0.1:80", "tcp:" + siteA + ":25",
	}
	equal(t, b.probe(closed...), strings.TrimSpace(strings.Repeat("refused ", len(closed))))
	equal(t, b.curl("-L http://ok.test/redirect?to=http://"+metadataAddress), notConnected)

	// A name that turns to a closed address after it was checked.
	w.name("rebind.test", "A "+siteA)
	equal(t, b.probe("tcp:rebind.test:80"), "open")
	for _, record := range []string{"A " + metadataAddress, "A " + intranet, "AAAA ::ffff:" + metadataAddress, "A 192.0.0.1"} {
		w.name("rebind.test", record)
		equal(t, b.curl("rebind.test"), unknownName)
	}
	w.name("rebind.test", "A "+hostAddress)
	equal(t, b.probe("tcp:rebind.test"+api, "dns:5.0.9.10.in-addr.arpa:12"), "refused rcode3/0")
	equal(t, slices.Concat(w.saw(intranet), w.saw(metadataAddress), w.saw("arpa"), w.saw("host.internal")), nil)
	lines, _ := b.traffic()
	contains(t, lines, "tcp  "+metadataAddress+":80 refused it is a link-local or metadata address")
	contains(t, lines, "refused it is the server's own host")
	contains(t, lines, "dns rebind.test :0 refused it is a private or reserved address")
}

func allowedDomains(t *testing.T, w *internet, b *box) {
	b.setNetwork(ramet.Network{Egress: ramet.Egress{Deny: []string{"0.0.0.0/0"}, Allow: []string{" OK.test. ", "*.ok.test:443"}}})
	equal(t, b.curl("https://ok.test http://ok.test https://api.ok.test"), "ok.test at "+siteA+"ok.test at "+siteA+"api.ok.test at "+siteA)
	equal(t, b.probe("dnstcp:ok.test:1", "banner:ok.test:2222", "udp:ok.test:7"), "rcode0/2 SSH-2.0 60000")
	equal(t, b.probe("tcp:marker.no.test:80", "dns:marker.no.test:16", "dnstcp:marker.ok.test.no.test:1", "tcp:marker-ok.test:80", "tcp:marker:80"), "unknown rcode3/0 rcode3/0 unknown unknown")
	equal(t, b.probe("tcp:"+siteB+":443", "udp:ok.test:443"), "refused refused")
	equal(t, b.curl("--resolve ok.test:443:"+siteB+" https://ok.test"), notConnected)
	equal(t, slices.Concat(w.saw("marker"), w.saw(siteB)), nil)

	// A program may keep an address through a fork or a pause.
	child := b.fork(1)[0]
	equal(t, []string{child.curl("--resolve ok.test:443:" + siteA + " https://ok.test"), child.curl("other.test")}, []string{"ok.test at " + siteA, unknownName})
	w.name("edge.cdn.test", "A "+siteB)
	defer w.name("edge.cdn.test", "A "+siteA)
	equal(t, b.curl("https://ok.test"), "ok.test at "+siteB)
	b.pause()
	equal(t, b.curl("--resolve ok.test:443:"+siteB+" https://ok.test"), "ok.test at "+siteB)
	equal(t, b.curl("https://ok.test"), "ok.test at "+siteB)
}

func falseNames(t *testing.T, w *internet, b *box) {
	b.setNetwork(only("ok.test"))
	equal(t, b.curl("https://ok.test"), "ok.test at "+siteA)
	// shared.test is at the same address.
	equal(t, b.curl("--resolve shared.test:443:"+siteA+" https://shared.test"), greetingCut)
	equal(t, b.curl("-k https://"+siteA+" -H 'Host: shared.test'"), greetingCut)
	equal(t, b.curl("http://ok.test:443 -H 'Host: shared.test'"), "exit 56")
	for _, port := range []string{"80", "8080"} {
		contains(t, b.curl("ok.test:"+port+" --next -s ok.test:"+port+" -H 'Host: shared.test' -w '%{num_connects}'"), "not on the sandbox's allow list\n0")
	}
	contains(t, b.curl("ok.test --request-target http://shared.test/"), "refused")
	contains(t, b.curl("ok.test --request-target x:http://shared.test/"), "its target is not a path")
	// A client that sends all before it reads still learns why.
	equal(t, b.run(`python3 -c 'import http.client as h
c = h.HTTPConnection("ok.test", timeout=30); c.request("PUT", "/", bytes(20<<20), {"Host": "shared.test"}); print(c.getresponse().status)'`), "403")
	equal(t, b.curl("-L https://ok.test/redirect?to=https://other.test"), unknownName)
	equal(t, w.saw("shared.test"), nil)
	lines, _ := b.traffic()
	contains(t, lines, "tcp shared.test "+siteA+":443 refused it is not on the sandbox's allow list")
}

func allowedAddresses(t *testing.T, w *internet, b *box) {
	b.setNetwork(only(siteA+":2222", "[::ffff:"+siteB+"]:80-90", "198.51.100.64/26", intranet))
	equal(t, b.probe("banner:"+siteA+":2222", "tcp:"+siteA+":80", "tcp:"+siteB+":80", "tcp:"+siteB+":443", "tcp:"+impostor+":443", "tcp:"+intranet+":80", "tcp:ok.test:2222"),
		"SSH-2.0 refused open refused open refused unknown")
	for _, network := range []ramet.Network{only(), {Disabled: true}, without("*")} {
		b.setNetwork(network)
		equal(t, b.probe("tcp:"+siteA+":80", "udp:"+siteA+":7", "tcp:ok.test:80"), "refused refused unknown")
	}
	equal(t, w.saw("dns"), nil)

	grade, err := b.server.Grade(bounded(t), ramet.GradeOptions{Snapshot: b.snapshot("").ID, Work: b.sandbox.Now(), Paths: []string{"/home"}, Line: "curl " + siteA})
	must(t, err)
	equal(t, grade.ExitCode, 7)
}

func deniedNames(t *testing.T, w *internet, b *box) {
	b.setNetwork(without("shared.test", "*.cdn.test", siteB+"/32:443", "::/0"))
	equal(t, b.curl("shared.test"), unknownName)
	equal(t, b.curl("ok.test"), unknownName) // by its alias
	equal(t, b.curl("--resolve shared.test:443:"+siteA+" https://shared.test"), greetingCut)
	contains(t, b.curl(siteA+" -H 'Host: SHARED.test.'"), "deny list has shared.test")
	equal(t, w.saw("shared.test"), nil)
	equal(t, b.curl("https://api.ok.test other.test https://other.test"), "api.ok.test at "+siteA+"other.test at "+siteB+notConnected)
	equal(t, b.probe("banner:other.test:2222"), "SSH-2.0")
}

// holdConnection keeps an echo going, and prints how that ends.
func (b *box) holdConnection(host string) (id string) {
	b.t.Helper()
	id = b.start(ramet.Command{Argv: []string{"python3", "-uc", `
import socket, sys
s = socket.create_connection((sys.argv[1], 7))
s.send(b"held"); print(s.recv(4).decode())
try: print("ended", s.recv(1))
except OSError as e: print(type(e).__name__)`, host}})
	b.awaitOutput(id, "held")
	return id
}

const wasReset = "held\nConnectionResetError\n"

func changingRules(t *testing.T, _ *internet, b *box) {
	kept, cut := b.holdConnection("ok.test"), b.holdConnection("other.test")
	// These go to ok.test's address, whatever they then ask it for.
	toWeb := func(wrapped string) string {
		id := b.start(ramet.Command{Argv: []string{"python3", "-uc", `
import socket, ssl
def connect(port): return socket.create_connection(("ok.test", port))
s = ` + wrapped + `; s.send(b"GET / HTTP/1.1\r\nHost: shared.test\r\n\r\n"); s.recv(1000); print("held"); socket.socket.recv(s, 1)`}})
		b.awaitOutput(id, "held")
		return id
	}
	const secured = "ssl.create_default_context().wrap_socket(connect(443), server_hostname=%q)"
	plain, falselyNamed, named := toWeb("connect(80)"), toWeb(fmt.Sprintf(secured, "shared.test")), toWeb(fmt.Sprintf(secured, "ok.test"))
	b.setNetwork(only("ok.test"))
	equal(t, b.finish(cut).Stdout, wasReset)
	contains(t, b.finish(plain).Stderr, "ConnectionResetError")
	contains(t, b.finish(falselyNamed).Stderr, "ConnectionResetError")
	equal(t, []*ramet.Exit{b.process(kept).Exit, b.process(named).Exit}, []*ramet.Exit{nil, nil})
	b.setNetwork(ramet.Network{Disabled: true})
	equal(t, b.finish(kept).Stdout, wasReset)

	b.pause()
	b.setNetwork(only("other.test"))
	equal(t, b.describe().State, ramet.Paused)
	equal(t, b.probe("tcp:other.test:80", "tcp:ok.test:80"), "open unknown")
	// A promoted fork takes on its parent's rules.
	child := b.fork(1)[0]
	child.setNetwork(ramet.Network{})
	held := child.holdConnection("ok.test")
	must(t, errorOf(child.sandbox.Promote(bounded(t), ramet.PromoteOptions{})))
	equal(t, b.finish(held).Stdout, wasReset)

	asToken := b.server.clientWith(b.sandbox.AccessToken).Sandbox(b.sandbox.ID)
	refused(t, errorOf(asToken.SetNetwork(bounded(t), ramet.Network{})), ramet.PermissionDenied, "token")
	must(t, b.sandbox.Delete(bounded(t)))
	lines, _ := b.traffic()
	contains(t, lines, "tcp ok.test "+siteA+":7 refused the sandbox has no network")
	refused(t, errorOf(b.server.tenant().Sandbox(b.sandbox.ID).Traffic(bounded(t))), ramet.NotFound, "no sandbox")
}

func operatorsCeiling(t *testing.T, w *internet, b *box) {
	s, api := b.server, b.server.url[strings.LastIndex(b.server.url, ":"):]
	set := func(ceiling ramet.Ceiling) { must(t, s.SetCeiling(bounded(t), "default", ceiling)) }
	attempts := []string{"tcp:" + intranet + ":80", "tcp:wiki.corp.test:80", "udp:" + intranet + ":7", "tcp:" + metadataAddress + ":80", "tcp:host.internal" + api, "tcp:" + hostAddress + api}
	set(ramet.Ceiling{Open: []string{"*.corp.test:80"}})
	equal(t, b.probe(attempts...), "refused open refused refused refused refused")
	// No range opens the host or its metadata, and only its very port the API.
	set(ramet.Ceiling{Open: []string{"0.0.0.0/0", hostAddress}})
	equal(t, b.probe(attempts...), "open open 60000 refused refused refused")
	w.name("stand-in.test", "A 248.0.0.1")
	equal(t, b.probe("tcp:stand-in.test"+api, "tcp:248.0.0.1"+api), "unknown refused")
	set(ramet.Ceiling{Open: []string{"host.internal" + api, metadataAddress}})
	equal(t, b.probe(attempts...), "refused unknown refused open open refused")

	held := b.holdConnection("other.test")
	set(ramet.Ceiling{Egress: ramet.Egress{Allow: []string{"ok.test"}}})
	equal(t, b.finish(held).Stdout, wasReset)
	b.setNetwork(only("ok.test", "other.test", siteB))
	equal(t, b.probe("tcp:ok.test:80", "tcp:other.test:80", "tcp:"+siteB+":80"), "open unknown refused")

	tenant := s.tenant()
	refused(t, tenant.SetCeiling(bounded(t), "default", ramet.Ceiling{}), ramet.PermissionDenied, "admin")
	theirs, err := tenant.Create(bounded(t), usual)
	must(t, err)
	equal(t, (&box{t: t, sandbox: theirs}).probe("tcp:other.test:80"), "open")
	must(t, theirs.Delete(bounded(t)))
}

func malformedRules(t *testing.T, _ *internet, b *box) {
	b.setNetwork(only("ok.test"))
	for _, rule := range []string{"", "https://other.test", "other.test/path", "other.test:0", "other.test:70000", "*other.test", "a.*.test", "10.0.0.0/33", "1.2.3", "443", "a b", "2001:db8::1"} {
		refused(t, errorOf(b.sandbox.SetNetwork(bounded(t), only("other.test", rule))), ramet.InvalidArgument, fmt.Sprintf("network.allow: the rule %q", rule))
	}
	for cause, network := range map[string]ramet.Network{
		"limit is 1000": without(slices.Repeat([]string{"a.test"}, 1001)...), "network.link": {Link: "a/b"}, "network.public_ports": {PublicPorts: []int{0}},
		`no secret "NOPE"`: {Secrets: []string{"NOPE"}}, "network.port_host": {PortHost: "a\r\nb"}, "max_connections": {Egress: ramet.Egress{MaxConnections: -1}},
	} {
		refused(t, errorOf(b.sandbox.SetNetwork(bounded(t), network)), ramet.InvalidArgument, cause)
		refused(t, errorOf(b.server.Create(bounded(t), ramet.CreateOptions{Network: network})), ramet.InvalidArgument, cause)
	}
	refused(t, b.server.SetCeiling(bounded(t), "default", ramet.Ceiling{Open: []string{"10/8"}}), ramet.InvalidArgument, `open: the rule "10/8"`)
	equal(t, b.describe().Network, only("ok.test"))
	equal(t, b.probe("tcp:ok.test:80", "tcp:other.test:80"), "open unknown")
}
