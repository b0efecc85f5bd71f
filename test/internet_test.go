package test

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"ramet/internal/app/server"
)

// The internet's addresses. The documentation ranges count as public.
const (
	siteA, siteB = "198.51.100.10", "198.51.100.11"
	// impostor has a good certificate, for evil.test only.
	impostor        = "198.51.100.66"
	resolverAddress = "198.51.100.53"
	proxyAddress    = "198.51.100.80"
	intranet        = "10.9.0.5"
	metadataAddress = "169.254.169.254"
	// hostAddress is the server's own, on its way to the internet.
	hostAddress = "203.0.113.2"
)

// internet is a second network namespace, with no route out, that owns every address which the tests name.
type internet struct {
	t         *testing.T
	namespace int
	authority *testAuthority
	web       *http.ServeMux
	// more is a certificate for other names than those under .test.
	more atomic.Pointer[tls.Certificate]

	mu   sync.Mutex
	zone map[string][]string
	// seen has a line for each question, connection and request.
	seen []string
}

func newInternet(t *testing.T) *internet {
	t.Helper()
	w := &internet{t: t, authority: newTestAuthority(t), web: http.NewServeMux(), zone: make(map[string][]string)}
	w.namespace = newNamespace(t)
	t.Cleanup(func() { must(t, ip("link del uplink")) })
	must(t, ip(fmt.Sprintf("link add uplink type veth peer name downlink netns /proc/%d/fd/%d", os.Getpid(), w.namespace),
		"addr add "+hostAddress+"/24 dev uplink", "link set uplink up", "route add default via 203.0.113.1"))
	w.inside(func() error {
		return ip("link set lo up", "addr add 203.0.113.1/24 dev downlink", "link set downlink up",
			"addr add 198.51.100.1/24 dev lo", "addr add 10.9.0.1/24 dev lo", "addr add "+metadataAddress+"/32 dev lo")
	})
	w.name("ok.test", "CNAME edge.cdn.test.")
	w.name("edge.cdn.test", "A "+siteA)
	w.name("shared.test", "A "+siteA)
	w.name("api.ok.test", "A "+siteA)
	w.name("other.test", "A "+siteB, "MX 1 mail.other.test.")
	w.name("evil.test", "A "+impostor)
	w.name("wiki.corp.test", "A "+intranet)
	w.serveNames()
	w.serveWeb()
	return w
}

func ip(commands ...string) error {
	command := exec.Command("ip", "-batch", "-")
	command.Stdin = strings.NewReader(strings.Join(commands, "\n"))
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("ip: %w: %s", err, output)
	}
	return nil
}

// options points a server at this internet.
func (w *internet) options(o *server.Options) {
	o.Network.Resolvers, o.Network.CAFiles = []string{resolverAddress}, []string{w.authority.file}
}

func (w *internet) flags(more ...string) []string {
	return append([]string{"--dns", resolverAddress, "--egress-ca", w.authority.file}, more...)
}

func (w *internet) inside(run func() error) {
	w.t.Helper()
	must(w.t, inNamespace(w.namespace, run))
}

func (w *internet) listen(address string) (listener net.Listener) {
	w.inside(func() (err error) {
		listener, err = net.Listen("tcp4", address)
		return err
	})
	w.t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func (w *internet) listenUDP(address string) (socket net.PacketConn) {
	w.inside(func() (err error) {
		socket, err = net.ListenPacket("udp4", address)
		return err
	})
	w.t.Cleanup(func() { _ = socket.Close() })
	return socket
}

// serveTCP handles a port on every address.
func (w *internet) serveTCP(port int, handle func(*net.TCPConn)) {
	listener := w.listen(":" + itoa(port))
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			w.note("tcp %s", conn.LocalAddr())
			go func() {
				defer conn.Close()
				handle(conn.(*net.TCPConn))
			}()
		}
	}()
}

// run starts a program there, until the test ends, and waits for its port.
func (w *internet) run(address string, program ...string) {
	command := exec.Command(program[0], program[1:]...)
	w.inside(command.Start)
	stopWithTest(w.t, command)
	awaitPort(w.t, address)
}

func stopWithTest(t *testing.T, started *exec.Cmd) {
	t.Cleanup(func() {
		_ = started.Process.Signal(unix.SIGTERM)
		_ = started.Wait()
	})
}

func awaitPort(t *testing.T, address string) {
	t.Helper()
	eventually(t, address+" is open", func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
}

func (w *internet) note(format string, args ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.seen = append(w.seen, fmt.Sprintf(format, args...))
}

// saw returns the lines that hold a text, and forgets them.
func (w *internet) saw(text string) (lines []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.seen = slices.DeleteFunc(w.seen, func(line string) bool {
		if strings.Contains(line, text) {
			lines = append(lines, line)
		}
		return strings.Contains(line, text)
	})
	return lines
}

func (w *internet) name(name string, records ...string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.zone[name+"."] = records
}

func (w *internet) serveNames() {
	handler := dns.HandlerFunc(func(out dns.ResponseWriter, query *dns.Msg) {
		question, reply := query.Question[0], new(dns.Msg).SetReply(query)
		w.note("dns %s", question.Name)
		w.mu.Lock()
		for next := strings.ToLower(question.Name); next != ""; {
			name := next
			if next = ""; w.zone[name] == nil {
				reply.Rcode = dns.RcodeNameError
			}
			for _, text := range w.zone[name] {
				record, _ := dns.NewRR(name + " 1 IN " + text)
				if alias, ok := record.(*dns.CNAME); ok {
					next = alias.Target
				}
				if next != "" || record.Header().Rrtype == question.Qtype {
					reply.Answer = append(reply.Answer, record)
				}
			}
		}
		w.mu.Unlock()
		if out.LocalAddr().Network() == "udp" {
			reply.Truncate(1232)
		}
		_ = out.WriteMsg(reply)
	})
	for _, s := range []*dns.Server{{PacketConn: w.listenUDP(resolverAddress + ":53")}, {Listener: w.listen(resolverAddress + ":53")}} {
		s.Handler = handler
		go s.ActivateAndServe() //nolint:errcheck // It ends with its socket.
	}
}

func (w *internet) serveWeb() {
	w.web.HandleFunc("/", func(out http.ResponseWriter, r *http.Request) {
		host, _, _ := net.SplitHostPort(r.Context().Value(http.LocalAddrContextKey).(net.Addr).String())
		_, _ = fmt.Fprintf(out, "%s at %s", r.Host, host)
	})
	w.web.HandleFunc("/redirect", func(out http.ResponseWriter, r *http.Request) {
		http.Redirect(out, r, r.FormValue("to"), http.StatusFound)
	})
	honest, evil := w.authority.issue("ok.test", "*.ok.test", "shared.test", "other.test", "*.corp.test"), w.authority.issue("evil.test")
	web := &http.Server{
		ErrorLog: log.New(io.Discard, "", 0),
		Handler: http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
			w.note("request %s%s %q", r.Host, r.URL.Path, r.Header.Get("Authorization"))
			w.web.ServeHTTP(out, r)
		}),
		ConnState: func(conn net.Conn, state http.ConnState) {
			if state == http.StateNew {
				w.note("tcp %s", conn.LocalAddr())
			}
		},
	}
	secured := &tls.Config{NextProtos: []string{"h2", "http/1.1"}, GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		if strings.HasPrefix(hello.Conn.LocalAddr().String(), impostor) {
			return evil, nil
		} else if more := w.more.Load(); more != nil && !strings.HasSuffix(hello.ServerName, ".test") {
			return more, nil
		}
		return honest, nil
	}}
	for _, listener := range []net.Listener{w.listen(":80"), w.listen(":8080"), tls.NewListener(w.listen(":443"), secured)} {
		go web.Serve(listener) //nolint:errcheck // It ends with its socket.
	}
	w.t.Cleanup(func() { _ = web.Close() })
}
