package test

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	_ "embed"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"

	ramet "ramet/sdk/go"
)

//go:embed testdata/app.py
var appProgram string

// visitor is a client of one port URL.
type visitor struct {
	ramet.Port
	b      *box
	client *http.Client
}

// serveApp starts testdata/app.py.
func (b *box) serveApp(address string, port int, secured *tls.Config) *visitor {
	b.t.Helper()
	b.awaitOutput(b.start(ramet.Command{Argv: []string{"python3", "-c", appProgram, address, itoa(port)}}), "listening")
	return b.visit(port, secured)
}

func (b *box) visit(port int, secured *tls.Config) *visitor {
	described, err := b.sandbox.Port(bounded(b.t), port)
	must(b.t, err)
	client := &http.Client{Transport: toLoopback(secured), CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	b.t.Cleanup(client.CloseIdleConnections)
	return &visitor{described, b, client}
}

// toLoopback takes every name for the loopback address.
func toLoopback(secured *tls.Config) *http.Transport {
	return &http.Transport{TLSClientConfig: secured.Clone(), ForceAttemptHTTP2: true, DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, "127.0.0.1"+address[strings.LastIndex(address, ":"):])
	}}
}

// open takes headers in pairs.
func (v *visitor) open(method, path string, body io.Reader, headers ...string) *http.Response {
	t := v.b.t
	t.Helper()
	request, err := http.NewRequestWithContext(bounded(t), method, v.URL+path, body)
	must(t, err)
	for ; len(headers) > 0; headers = headers[2:] {
		request.Header.Set(headers[0], headers[1])
	}
	response, err := v.client.Do(request)
	must(t, err)
	t.Cleanup(func() { _ = response.Body.Close() })
	return response
}

// get returns the status and the body.
func (v *visitor) get(path string, headers ...string) string {
	v.b.t.Helper()
	response := v.open("GET", path, nil, headers...)
	body, err := io.ReadAll(response.Body)
	must(v.b.t, err)
	return itoa(response.StatusCode) + " " + strings.TrimSpace(string(body))
}

func (v *visitor) token() []string { return []string{ramet.PortTokenHeader, v.Token} }

func (v *visitor) host() string { return v.URL[strings.Index(v.URL, "//")+2:] }

// checkStreams tries WebSockets, events and a large body.
func (v *visitor) checkStreams() {
	t, ctx := v.b.t, bounded(v.b.t)
	t.Helper()
	_, response, _ := websocket.Dial(ctx, v.URL, &websocket.DialOptions{HTTPClient: v.client})
	equal(t, response.StatusCode, http.StatusUnauthorized)
	socket, _, err := websocket.Dial(ctx, v.URL, &websocket.DialOptions{HTTPClient: v.client, HTTPHeader: http.Header{ramet.PortTokenHeader: {v.Token}}})
	must(t, err)
	for _, word := range []string{"one", "two"} {
		must(t, socket.Write(ctx, websocket.MessageText, []byte(word)))
		_, answer, err := socket.Read(ctx)
		equal(t, []any{string(answer), err}, []any{word + " " + v.host(), nil})
	}
	must(t, socket.CloseNow())

	events := bufio.NewReader(v.open("GET", "/events", nil, v.token()...).Body)
	first, _ := events.ReadString('\n')
	v.b.run("touch go-on")
	rest, err := io.ReadAll(events)
	equal(t, []any{first, string(rest), err}, []any{"data: 1\n", "\ndata: 2\n\n", nil})

	const size = 20 << 20
	equal(t, hashOf(t, v.open("PUT", "/", bytes.NewReader(randomBytes(size, 2)), v.token()...).Body), hashOf(t, randomStream(size, 2)))
}

func TestPortURLs(t *testing.T) {
	s := startServer(t)
	for name, test := range map[string]func(*testing.T, *box){
		"listeners and streams": reachingPorts, "tokens and links": privatePorts, "public": publicPorts, "pauses and forks": pausedPorts, "tunnels": tunnels,
	} {
		t.Run(name, func(t *testing.T) {
			b := s.box(ramet.CreateOptions{Network: ramet.Network{Disabled: true}})
			b.t = t
			test(t, b)
		})
	}
}

func reachingPorts(t *testing.T, b *box) {
	var v *visitor
	for i, address := range []string{"127.0.0.1", "::1", "::", "192.0.0.2", "0.0.0.0"} {
		v = b.serveApp(address, 8000+i, nil)
		equal(t, v.get("/a%2Fb?x=1;y&&z", v.token()...), "200 "+v.host()+" /a%2Fb?x=1;y&&z None None http")
	}
	v.checkStreams()
	// curl needs no set-up for names under localhost.
	equal(t, b.server.script("/", `curl -s "$(ramet url `+b.sandbox.ID+` 8004)"`), v.host()+" / None None http")
	equal(t, b.visit(9, nil).get("/", v.token()...), "502 Ramet: port 9 is not open in the sandbox")
	b.setNetwork(ramet.Network{PortHost: "localhost:{port}"})
	contains(t, v.get("/", v.token()...), "200 localhost:8004 /")

	// The API is not to be had under a sandbox's name, in whatever domain.
	contains(t, v.get("/healthz", v.token()...), " /healthz None")
	cookies := v.open("GET", "/cookies", nil, v.token()...).Header
	equal(t, []any{cookies["Set-Cookie"], cookies.Get("X-Accel-Redirect")}, []any{[]string{"a=1; Path=/"}, ""})
	v.URL = strings.Replace(v.URL, "localhost", "elsewhere.test", 1)
	contains(t, v.get("/healthz"), "404 Ramet: this server's port URLs are http://PORT-ID.localhost:")
	lines, _ := b.traffic()
	contains(t, lines, "port  :8004 allowed")
}

func privatePorts(t *testing.T, b *box) {
	v, other := b.serveApp("0.0.0.0", 8000, nil), b.visit(8001, nil)
	contains(t, v.get("/"), "401 Ramet: this port is private")
	contains(t, v.get("/", "Authorization", "Bearer "+adminKey), "401")
	contains(t, v.get("/", ramet.PortTokenHeader, b.server.box(usual).visit(8000, nil).Token), "401")
	contains(t, v.get("/", ramet.PortTokenHeader, b.sandbox.AccessToken), "200")
	refused(t, errorOf(b.server.clientWith(v.Token).Sandbox(b.sandbox.ID).Run(bounded(t), "true")), ramet.Unauthenticated, "key")

	query := func(ttl time.Duration) string {
		link, err := b.sandbox.Link(bounded(t), 8000, ttl)
		must(t, err)
		parsed, err := url.Parse(link.URL)
		must(t, err)
		return parsed.RawQuery
	}
	signed, brief := query(time.Hour), query(time.Millisecond)
	equal(t, v.get("/page?a=1&"+signed), "200 "+v.host()+" /page?a=1 None None http")
	contains(t, other.get("/?"+signed), "401")
	contains(t, v.get("/?"+strings.Replace(signed, "=", "=1", 1)), "401")
	eventually(t, "the link has expired", func() bool { return strings.Contains(v.get("/?"+brief), "has expired") })

	response := v.open("GET", "//evil.test/?"+signed, nil, "Sec-Fetch-Mode", "navigate")
	cookie := response.Cookies()[0]
	equal(t, []any{response.Header.Get("Location"), cookie.Domain, cookie.HttpOnly, cookie.Partitioned}, []any{"//" + v.host() + "//evil.test/", "", true, true})
	jar := []string{"Cookie", "own=1; " + cookie.Name + "=" + cookie.Value}
	equal(t, v.get("/", jar...), "200 "+v.host()+" / own=1 None http")
	contains(t, other.get("/", jar...), "401")
	contains(t, v.get("/", append(jar, "Origin", other.URL)...), "200")
	for _, stranger := range [][]string{{"Origin", "http://evil.test"}, {"Origin", "null"}, {"Origin", b.server.box(usual).visit(80, nil).URL}, {"Sec-Fetch-Site", "same-site"}} {
		contains(t, v.get("/", append(jar, stranger...)...), "403")
	}
	response, _ = b.server.http("GET", "/sandboxes", "", append(jar, "Authorization", "")...)
	equal(t, response.StatusCode, http.StatusUnauthorized)
	must(t, b.sandbox.Delete(bounded(t)))
	contains(t, v.get("/", jar...), "404")
}

func publicPorts(t *testing.T, b *box) {
	v := b.serveApp("0.0.0.0", 8000, nil)
	b.setNetwork(ramet.Network{PublicPorts: []int{8000}})
	contains(t, v.get("/"), "200")
	contains(t, b.visit(8001, nil).get("/"), "401")
	events := v.open("GET", "/events", nil)
	must(t, b.server.SetCeiling(bounded(t), "default", ramet.Ceiling{PrivatePorts: true}))
	equal(t, errorOf(io.ReadAll(events.Body)), io.ErrUnexpectedEOF)
	contains(t, v.get("/"), "401")
	refused(t, errorOf(b.sandbox.SetNetwork(bounded(t), ramet.Network{Public: true})), ramet.PermissionDenied, "no public ports")
	must(t, b.server.SetCeiling(bounded(t), "default", ramet.Ceiling{}))
}

func pausedPorts(t *testing.T, b *box) {
	v := b.serveApp("127.0.0.1", 8000, nil)
	child := b.fork(1)[0].visit(8000, nil)
	contains(t, child.get("/", child.token()...), "200")
	contains(t, child.get("/", v.token()...), "401")

	events := v.open("GET", "/events", nil, v.token()...)
	b.pause()
	equal(t, errorOf(io.ReadAll(events.Body)), io.ErrUnexpectedEOF)
	equal(t, v.get("/", v.token()...), "503 Ramet: the sandbox is paused, and requests may not wake it")
	b.setNetwork(ramet.Network{Wake: true})
	contains(t, v.get("/"), "401")
	equal(t, b.describe().State, ramet.Paused)
	contains(t, v.get("/", v.token()...), "200")
}

// serveCounter starts a server that says how many bytes it got, once it has them all.
func (b *box) serveCounter() (id string) {
	id = b.start(ramet.Command{Argv: []string{"python3", "-uc", `
import socket
listener = socket.create_server(("127.0.0.1", 9000), backlog=512); print("listening")
while True:
    with listener.accept()[0] as c:
        try: c.send(b"hello "); c.send(b"%d" % len(c.makefile("rb").read()))
        except OSError as e: print(type(e).__name__)`}})
	b.awaitOutput(id, "listening")
	return id
}

func checkCounter(t *testing.T, conn interface {
	io.ReadWriteCloser
	CloseWrite() error
}) {
	t.Helper()
	must(t, errorOf(io.Copy(conn, randomStream(3<<20, 3))))
	must(t, conn.CloseWrite())
	answer, err := io.ReadAll(conn)
	equal(t, []any{string(answer), err, conn.Close()}, []any{"hello 3145728", nil, nil})
}

func tunnels(t *testing.T, b *box) {
	counter := b.serveCounter()
	forward := b.server.shell("/", "exec ramet forward "+b.sandbox.ID+" 0:9000")
	output, err := forward.StdoutPipe()
	must(t, errors.Join(err, forward.Start()))
	stopWithTest(t, forward)
	address, _ := bufio.NewReader(output).ReadString('\n')
	conn, err := net.Dial("tcp", strings.TrimSpace(address))
	must(t, err)
	checkCounter(t, conn.(*net.TCPConn))
	refused(t, errorOf(b.sandbox.Dial(bounded(t), 9001)), ramet.NotFound, "port 9001 is not open")

	// A copy's end of a connection is reset, and the original's goes on.
	tunnel, err := b.sandbox.Dial(bounded(t), 9000)
	must(t, err)
	b.fork(1)[0].awaitOutput(counter, "Error")
	checkCounter(t, tunnel)

	// Visitors cannot use up the requests that commands need.
	for range 256 {
		tunnel, err := b.sandbox.Dial(bounded(t), 9000)
		if ramet.Is(err, ramet.LimitReached) {
			break // The last one has yet to be freed.
		}
		must(t, err)
		defer tunnel.Reset()
	}
	eventually(t, "the ports are full", func() bool {
		tunnel, err := b.sandbox.Dial(bounded(t), 9000)
		if err == nil {
			t.Cleanup(tunnel.Reset)
		}
		return ramet.Is(err, ramet.LimitReached)
	})
	equal(t, b.run("echo free"), "free")
}
