package test

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	ramet "ramet/sdk/go"
)

func TestViteReloadsInACrossSiteFrame(t *testing.T) {
	s := startServerProcess(t)
	b := s.box(usual)
	s.script("../.build/tools", "ramet cp vite "+b.sandbox.ID+":app")
	b.run(`cd app; echo '<h1></h1><script type="module" src="/main.js"></script>' >index.html; echo 'export default "first"' >word.js
		cat >main.js <<-'END'
		import first from "./word.js";
		let word = first, state = "";
		const loads = (window.name = Number(window.name) + 1);
		const show = () => (document.querySelector("h1").textContent = word + ", load " + loads + state);
		import.meta.hot.accept("./word.js", (next) => { word = next.default; show(); });
		import.meta.hot.on("pong", () => { state = ", live"; show(); });
		import.meta.hot.send("ping");
		END
		echo 'export default {plugins: [{name: "pong", configureServer(s) { s.ws.on("ping", (_, c) => c.send("pong")) }}]}' >vite.config.mjs`)
	b.awaitOutput(b.start(ramet.Command{Line: "cd app; node_modules/.bin/vite"}), "5173")
	link, err := b.sandbox.Link(bounded(t), 5173, 0)
	must(t, err)
	page := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, "<!DOCTYPE html><iframe src=%q></iframe>", link.URL)
	}))
	defer page.Close()

	chromium, err := exec.LookPath("chromium")
	must(t, err)
	browser := exec.CommandContext(bounded(t), "node", "testdata/frame.cjs", chromium, page.URL)
	browser.Stderr = s.log
	output, err := browser.StdoutPipe()
	must(t, errors.Join(err, browser.Start()))
	shown := bufio.NewScanner(output)
	shown.Scan()
	b.run(`echo 'export default "second"' >app/word.js`)
	first := shown.Text()
	shown.Scan()
	equal(t, []any{first, shown.Text(), browser.Wait()}, []any{"first, load 1, live", "second, load 1, live", nil})
}

func freePort(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	return itoa(listener.Addr().(*net.TCPAddr).Port)
}

func trusting(t *testing.T, certificates []byte) *tls.Config {
	roots := x509.NewCertPool()
	equal(t, roots.AppendCertsFromPEM(certificates), true)
	return &tls.Config{RootCAs: roots}
}

func readFile(t *testing.T, name string) []byte {
	content, err := os.ReadFile(name)
	must(t, err)
	return content
}

// secureClient reaches a server's API at ramet.test, on a port of the loopback address.
func secureClient(t *testing.T, port string, secured *tls.Config) *ramet.Client {
	client := ramet.NewClient(ramet.Config{URL: "https://ramet.test:" + port, APIKey: adminKey, HTTPClient: &http.Client{Transport: toLoopback(secured)}})
	t.Cleanup(client.Close)
	return client
}

// checkFront tries all that needs more of a front than passing on small requests.
func checkFront(t *testing.T, client *ramet.Client, secured *tls.Config) {
	sandbox, err := client.Create(bounded(t), usual)
	must(t, err)
	b := &box{t: t, sandbox: sandbox}
	v := b.serveApp("127.0.0.1", 8000, secured)
	equal(t, v.get("/", v.token()...), "200 "+v.host()+" / None None https")
	equal(t, strings.HasPrefix(v.URL, "https://8000-"+sandbox.ID+".ramet.test:"), true)
	v.checkStreams()
	checkRoundTrip(t, b, 20<<20)
	b.serveCounter()
	tunnel, err := sandbox.Dial(bounded(t), 9000)
	must(t, err)
	checkCounter(t, tunnel)

	// Each line arrives while the command waits for the next.
	input, typed := io.Pipe()
	shown, output := io.Pipe()
	process, err := sandbox.Start(bounded(t), ramet.Command{Line: "cat", StdinOpen: true})
	must(t, err)
	ended := make(chan error, 2)
	go func() { ended <- process.Feed(bounded(t), input) }()
	go func() {
		ended <- errorOf(process.Output(bounded(t), ramet.OutputOptions{Stdout: output, Follow: true}))
	}()
	lines := bufio.NewReader(shown)
	for _, text := range []string{"one\n", "two\n"} {
		must(t, errorOf(io.WriteString(typed, text)))
		line, _ := lines.ReadString('\n')
		equal(t, line, text)
	}
	must(t, errors.Join(typed.Close(), <-ended, <-ended, sandbox.Delete(bounded(t))))
}

func TestBehindNginx(t *testing.T) {
	authority, port, dir := newTestAuthority(t), freePort(t), t.TempDir()
	certFile, keyFile := authority.save(authority.issue("ramet.test", "*.ramet.test"))
	s := startServerProcess(t, "--domain", "https://ramet.test:"+port)
	site := strings.NewReplacer(
		"/etc/ssl/example.com/fullchain.pem", certFile, "/etc/ssl/example.com/privkey.pem", keyFile,
		"example.com", "ramet.test", "listen 443", "listen 127.0.0.1:"+port, "127.0.0.1:7070", strings.TrimPrefix(s.url, "http://"),
	).Replace(string(readFile(t, "../deploy/nginx.conf")))
	must(t, os.WriteFile(filepath.Join(dir, "nginx.conf"), []byte("daemon off; pid pid; error_log stderr; events {} http {"+site+"}"), 0o644))
	nginx := exec.Command("nginx", "-p", dir, "-e", "stderr", "-c", "nginx.conf")
	nginx.Stderr = s.log
	must(t, nginx.Start())
	stopWithTest(t, nginx)
	awaitPort(t, "127.0.0.1:"+port)
	secured := trusting(t, readFile(t, authority.file))
	checkFront(t, secureClient(t, port, secured), secured)
}

func TestGivenCertificates(t *testing.T) {
	authority, port := newTestAuthority(t), freePort(t)
	certFile, keyFile := authority.save(authority.issue("ramet.test", "*.ramet.test"))
	s, secured := newTestServer(t), trusting(t, readFile(t, authority.file))
	s.url, s.Client = "http://127.0.0.1:"+port, secureClient(t, port, secured)
	s.startProcess("--domain", "ramet.test", "--tls-cert", certFile, "--tls-key", keyFile)
	checkFront(t, s.Client, secured)

	newCert, newKey := authority.save(authority.issue("renewed.test", "ramet.test"))
	secured.ServerName = "ramet.test"
	for _, step := range [][3]string{{newCert, certFile, "ramet.test"}, {newKey, keyFile, "renewed.test"}} {
		must(t, os.Rename(step[0], step[1]))
		conn, err := tls.Dial("tcp", "127.0.0.1:"+port, secured)
		must(t, err)
		equal(t, []any{conn.ConnectionState().PeerCertificates[0].Subject.CommonName, conn.Close()}, []any{step[2], nil})
	}
}

func TestCertificatesByACME(t *testing.T) {
	w, dir := newInternet(t), t.TempDir()
	w.web.HandleFunc("/present", func(_ http.ResponseWriter, r *http.Request) {
		w.name(strings.TrimSuffix(r.FormValue("name"), "."), "TXT "+r.FormValue("value"))
	})
	certFile, keyFile := w.authority.save(w.authority.issue("localhost"))
	directory, management, port := freePort(t), freePort(t), freePort(t)
	for name, content := range map[string]string{
		"hook": "#!/bin/sh\nexec curl -fsS \"http://" + siteA + "/$1?name=$2&value=$3\"",
		"pebble.json": fmt.Sprintf(`{"pebble": {"listenAddress": "127.0.0.1:%s", "managementListenAddress": "127.0.0.1:%s", "certificate": %q, "privateKey": %q}}`,
			directory, management, certFile, keyFile),
	} {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o755))
	}
	pebble := exec.Command("pebble", "-config", filepath.Join(dir, "pebble.json"), "-dnsserver", resolverAddress+":53")
	pebble.Env = []string{"PEBBLE_VA_NOSLEEP=1", "PEBBLE_WFE_NONCEREJECT=0"}
	must(t, pebble.Start())
	stopWithTest(t, pebble)
	awaitPort(t, "127.0.0.1:"+management)
	awaitPort(t, "127.0.0.1:"+directory)
	root, err := exec.Command("curl", "-fsS", "--cacert", w.authority.file, "https://localhost:"+management+"/roots/0").Output()
	must(t, err)

	t.Setenv("SSL_CERT_FILE", w.authority.file)
	s, secured := newTestServer(t), trusting(t, root)
	s.url, s.Client = "http://127.0.0.1:"+port, secureClient(t, port, secured)
	flags := []string{"--domain", "ramet.test", "--acme-dns-hook", filepath.Join(dir, "hook"), "--acme-directory", "https://localhost:" + directory + "/dir"}
	s.startProcess(flags...)
	equal(t, []int{len(w.saw("/present")), len(w.saw("/cleanup"))}, []int{2, 2})
	// The certificates are kept.
	must(t, errors.Join(s.stop(), pebble.Process.Kill()))
	s.startProcess(flags...)
	v := s.box(usual).serveApp("127.0.0.1", 8000, secured)
	contains(t, v.get("/", v.token()...), "200 8000-")
}
