package test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"

	ramet "ramet/sdk/go"
)

// packages is where `make sdks` has installed the wheel and the tarball, with the compiled scenarios.
var packages, _ = filepath.Abs("../.build/sdks")

const echoServer = `import socket
server = socket.create_server(("127.0.0.1", 8000)); print("listening", flush=True)
peer = server.accept()[0]; peer.sendall(peer.makefile("rb").read()); peer.close()`

const cellUntilGo = `import os, time
x = 41; print(end=".", flush=True)
while not os.path.exists("go"): time.sleep(0.01)`

// scenariosIn maps the names in a list of scenarios, or in what an SDK has said of them, to their lines.
func scenariosIn(text string) (names []string, lines map[string]string) {
	lines = map[string]string{}
	for _, section := range strings.Split("\n"+text, "\n== ")[1:] {
		name, rest, _ := strings.Cut(section, "\n")
		names, lines[name] = append(names, name), strings.TrimSpace(rest)
	}
	return names, lines
}

func TestSDKScenarios(t *testing.T) {
	onlyOnGVisor(t, "way to add CPUs or memory")
	buildInterpreter(t)
	dir, flags := t.TempDir(), append(byFleet([]string{"--archive", t.TempDir()}, nil), "--memory-mib", "16384")
	s := startServerProcess(t, flags...)
	list, err := os.ReadFile(testdata + "/sdks/scenarios.txt")
	must(t, err)
	names, expected := scenariosIn(string(list))
	images, err := layout.Write(dir+"/image", empty.Index)
	must(t, err)
	must(t, images.AppendImage(imageOf(t, v1.Config{}, busybox(t))))
	must(t, os.WriteFile(dir+"/files.tar", tarOf(t, file("packed", "from tar")), 0o644))

	programs := map[string]string{
		"go":           "",
		"python":       packages + "/python/bin/python -W error " + packages + "/scenarios_sync.py",
		"python-async": packages + "/python/bin/python -W error " + testdata + "/sdks/scenarios.py",
		"node-esm":     "node " + packages + "/node/scenarios.mjs",
		"node-cjs":     "node --import 'data:text/javascript,delete process.getBuiltinModule' " + packages + "/node/scenarios.cjs", // So it uses only fetch, as to another host.
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*patience)
	defer cancel()
	var all, notAtTheRestart sync.WaitGroup
	restarted := make(chan struct{})
	for project, program := range programs {
		key, err := s.CreateKey(ctx, ramet.KeyOptions{Project: project, Admin: true})
		must(t, err)
		notAtTheRestart.Add(1)
		arrive, client := sync.OnceFunc(notAtTheRestart.Done), s.clientWith(key.Secret)
		proxy := newFaultyProxy(t, s.url, func() { arrive(); <-restarted })
		env := map[string]string{
			"RAMET_API_KEY": key.Secret, "PROJECT": project, "PROXY": proxy.URL, "SCENARIOS": testdata + "/sdks/scenarios.txt",
			"TAR": dir + "/files.tar", "IMAGE": "oci:" + dir + "/image", "ECHO": echoServer, "UNTIL_GO": cellUntilGo, "PYTHONDONTWRITEBYTECODE": "1",
		}
		command := s.shellWithin(ctx, t.TempDir(), "exec "+program)
		for name, value := range env {
			command.Env = append(command.Env, name+"="+value)
		}
		all.Go(func() {
			defer arrive()
			var said []byte
			var err error
			if program == "" {
				said = runGoScenarios(ctx, client, env, names)
			} else if said, err = command.CombinedOutput(); err != nil {
				t.Errorf("%s: %v\n%s", project, err, said)
			}
			_, seen := scenariosIn(string(said))
			for _, name := range names {
				if seen[name] != expected[name] {
					t.Errorf("%s, %s:\n%s\n\nwant:\n%s", project, name, seen[name], expected[name])
				}
			}
			proxy.check(t, project)
			left, _ := client.List(context.Background(), ramet.AnyState)
			for _, sandbox := range left {
				if sandbox.Delete(context.Background()) == nil && sandbox.State != ramet.Ended {
					t.Errorf("%s has left a sandbox %s", project, sandbox.State)
				}
			}
		})
	}
	defer all.Wait()
	defer close(restarted)
	notAtTheRestart.Wait()
	s.kill()
	s.startProcess(flags...)
}

// faultyProxy counts the connections below /counted, loses answers below /lossy, passes only their first line below /cutting,
// refuses every other try below /limited, and has a request below /restart wait for one.
type faultyProxy struct {
	*httptest.Server
	mu          sync.Mutex
	connections map[string]bool
	tries       map[string]int
	lost, cut   int
}

func newFaultyProxy(t *testing.T, server string, awaitRestart func()) *faultyProxy {
	target, err := url.Parse(server)
	must(t, err)
	p, routes := &faultyProxy{connections: map[string]bool{}, tries: map[string]int{}}, http.NewServeMux()
	transport := &http.Transport{DisableKeepAlives: true}
	forward := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) }, Transport: transport, FlushInterval: -1}
	routes.Handle("/counted/", http.StripPrefix("/counted", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p.mu.Lock()
		p.connections[r.RemoteAddr] = true
		p.mu.Unlock()
		forward.ServeHTTP(w, r)
	})))
	routes.Handle("/lossy/healthz", http.StripPrefix("/lossy", forward))
	meddle := func(prefix string, pass func(http.ResponseWriter, *http.Request, *http.Response)) {
		routes.Handle(prefix+"/", http.StripPrefix(prefix, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			out := r.Clone(r.Context())
			out.URL.Scheme, out.URL.Host, out.RequestURI = target.Scheme, target.Host, ""
			answer, err := transport.RoundTrip(out)
			if err != nil {
				panic(http.ErrAbortHandler)
			}
			defer answer.Body.Close()
			pass(w, r, answer)
		})))
	}
	meddle("/lossy", p.passSome)
	meddle("/cutting", func(w http.ResponseWriter, _ *http.Request, answer *http.Response) {
		line, _ := bufio.NewReader(answer.Body).ReadString('\n')
		w.WriteHeader(answer.StatusCode)
		_, _ = io.WriteString(w, line)
	})
	routes.Handle("/limited/", http.StripPrefix("/limited", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if p.count(r)%2 == 0 {
			_, _ = io.Copy(io.Discard, r.Body)
			http.Error(w, `{"code": "rate_limited"}`, http.StatusTooManyRequests)
		} else {
			forward.ServeHTTP(w, r)
		}
	})))
	routes.HandleFunc("/restart/", func(w http.ResponseWriter, _ *http.Request) {
		awaitRestart()
		_, _ = fmt.Fprint(w, "{}")
	})
	p.Server = httptest.NewServer(routes)
	t.Cleanup(p.Close)
	return p
}

// count returns how often the same request has come before.
func (p *faultyProxy) count(r *http.Request) int {
	request := r.Method + r.URL.String() + r.Header.Get("Idempotency-Key")
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tries[request]++
	return p.tries[request] - 1
}

// passSome loses every other answer to the same request. Of a stream, each further try gets more lines, and then half of one.
func (p *faultyProxy) passSome(w http.ResponseWriter, r *http.Request, answer *http.Response) {
	try := p.count(r)
	abort := func(count *int) {
		p.mu.Lock()
		defer p.mu.Unlock()
		*count++
		panic(http.ErrAbortHandler)
	}
	if try%2 == 0 {
		abort(&p.lost)
	}
	w.WriteHeader(answer.StatusCode)
	lines := bufio.NewReader(answer.Body)
	for left := 3 * try * try; ; left-- {
		line, err := lines.ReadString('\n')
		if left == 0 {
			line = line[:len(line)/2]
		}
		_, _ = io.WriteString(w, line)
		_ = http.NewResponseController(w).Flush()
		if err != nil {
			return
		} else if left == 0 {
			abort(&p.cut)
		}
	}
}

func (p *faultyProxy) check(t *testing.T, sdk string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	// Uploads have one of their own, and Node's fetch opens a second if a request follows an answer at once.
	if len(p.connections) == 0 || len(p.connections) > 2 || p.lost < 10 || p.cut < 3 {
		t.Errorf("%s: %d connections for 15 requests, %d answers lost and %d streams cut", sdk, len(p.connections), p.lost, p.cut)
	}
}

func TestSDKStreamProperties(t *testing.T) {
	for _, program := range [][]string{{packages + "/python/bin/python", testdata + "/sdks/properties.py"}, {"node", packages + "/node/properties.mjs"}} {
		if output, err := exec.CommandContext(bounded(t), program[0], program[1:]...).CombinedOutput(); err != nil || string(output) != "passed\n" {
			t.Errorf("%s: %v\n%s", program[1], err, output)
		}
	}
}
