package test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"

	ramet "ramet/sdk/go"
)

// detours returns the lines that run a part of the SDKs' programs.
func detours(part string) []string {
	return []string{packages + "/python/bin/python $DATA/sdks/detours.py " + part, "node " + packages + "/node/detours.mjs " + part}
}

var redirectStatuses = []int{301, 302, 303, 307, 308}

// redirecting answers /STATUS/REST with that redirect to REST at another origin, which no request may reach.
func redirecting(t *testing.T) (from, to string) {
	to = serveHTTP(t, func(_ http.ResponseWriter, r *http.Request) {
		t.Errorf("a redirect was followed: %s %s", r.Method, r.URL)
	})
	from = serveHTTP(t, func(w http.ResponseWriter, r *http.Request) {
		status, rest, _ := strings.Cut(r.URL.RequestURI()[1:], "/")
		code, _ := strconv.Atoi(status)
		_, _ = io.Copy(io.Discard, r.Body)
		http.Redirect(w, r, to+"/"+rest, code)
	})
	return from, to
}

func TestNoClientFollowsARedirect(t *testing.T) {
	from, to := redirecting(t)
	s, ctx, cause := &testServer{t: t, url: from + "/301"}, bounded(t), "redirects to "+to+","
	for _, status := range redirectStatuses {
		address := from + "/" + itoa(status)
		for _, own := range []*http.Client{nil, http.DefaultClient} {
			client := ramet.NewClient(ramet.Config{URL: address, APIKey: "key", HTTPClient: own})
			sandbox := client.Sandbox("box")
			for _, err := range []error{
				client.Health(ctx), sandbox.Delete(ctx), client.HoldGroup(ctx, "group"), errorOf(sandbox.Run(ctx, "true")),
				errorOf(sandbox.Files().Upload(ctx, "f", strings.NewReader("x"), 0)), errorOf(sandbox.Dial(ctx, 80)),
			} {
				refused(t, err, ramet.InvalidArgument, cause)
			}
		}
		for _, line := range []string{"! ramet rm box", "! ramet ceiling project --reset", overMCP("sleep 0.1") + " | grep -m1 redirects"} {
			contains(t, s.script(t.TempDir(), "export RAMET_URL="+address+"; "+line), cause)
		}
	}
	s.drive([]string{"PROXY=" + from, "MOVED=" + to}, detours("redirects")...)
}

// overMCP is a script that runs a command through `ramet mcp`, and stays until it has the answer and wait has returned.
func overMCP(wait string) string {
	return fmt.Sprintf(`{ printf '%%s\n' '%s' '{"jsonrpc":"2.0","method":"notifications/initialized"}' '%s'
		until grep -qs '"id":2' answers; do sleep 0.05; done; %s; } | ramet mcp >answers; cat answers`,
		mcpInitialize, `{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"run_command","arguments":{"command":"true"}}}`, wait)
}

// troubles are the answers to one client's renewals, after a first that succeeds.
var troubles = []http.HandlerFunc{
	func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, `{"code": "unavailable"}`, http.StatusServiceUnavailable)
	},
	func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, `{"code": "internal"}`, http.StatusInternalServerError)
	},
	func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
	http.NotFound, // A proxy that has lost its backend says so.
	func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "<html>Back soon") },
	func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/maintenance", http.StatusFound) },
	func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
	func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, `{"code": "rate_limited"}`, http.StatusTooManyRequests)
	},
}

// troubledProxy serves each client below its name. Its /healthz answers once that client has renewed after all the troubles.
// It tells clients a lease of 200 ms, so that they hurry, while the real one does not depend on the machine's speed.
func troubledProxy(t *testing.T, server string, clients ...string) string {
	forward, routes := proxyTo(t, server), http.NewServeMux()
	forward.ModifyResponse = func(answer *http.Response) error {
		if !strings.Contains(answer.Request.URL.Path, "/groups") {
			return nil
		}
		defer answer.Body.Close()
		body, err := io.ReadAll(answer.Body)
		body = regexp.MustCompile(`"lease_ms":\d+`).ReplaceAll(body, []byte(`"lease_ms":200`))
		answer.Body, answer.ContentLength = io.NopCloser(bytes.NewReader(body)), -1
		answer.Header.Del("Content-Length")
		return err
	}
	for _, client := range clients {
		pass, over := http.StripPrefix("/"+client, forward), make(chan struct{})
		answers := make(chan http.HandlerFunc, len(troubles)+1)
		answers <- pass.ServeHTTP
		for _, trouble := range troubles {
			answers <- trouble
		}
		end := sync.OnceFunc(func() { close(over) })
		routes.Handle("/"+client+"/", pass)
		routes.HandleFunc("/"+client+"/api/v1/groups/{id}/renew", func(w http.ResponseWriter, r *http.Request) {
			select {
			case answer := <-answers:
				answer(w, r)
			default:
				pass.ServeHTTP(w, r)
				end()
			}
		})
		routes.HandleFunc("/"+client+"/healthz", func(w http.ResponseWriter, r *http.Request) {
			select {
			case <-over:
				pass.ServeHTTP(w, r)
			case <-bounded(t).Done():
				http.Error(w, `{"code": "conflict", "message": "the renewals have stopped"}`, http.StatusConflict)
			}
		})
	}
	return serveHTTP(t, routes.ServeHTTP)
}

func TestRenewalsOutlastAnOutage(t *testing.T) {
	s := startServer(t)
	proxy := troubledProxy(t, s.url, "go", "cli", "mcp", "python", "python-async", "node")
	group, err := s.CreateGroup(bounded(t), 0)
	must(t, err)
	client := ramet.NewClient(ramet.Config{URL: proxy + "/go", APIKey: adminKey})
	defer client.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 5*patience)
	defer cancel()
	held := make(chan error, 1)
	go func() { held <- client.HoldGroup(ctx, group.ID) }()

	script := func(client, text string) string {
		return `env RAMET_URL=$PROXY/` + client + ` bash -ec "$(cat <<'END'` + "\n" + text + "\necho passed\nEND\n" + `)"`
	}
	const wait = "curl -fsS -o /dev/null $RAMET_URL/healthz && touch renewed"
	s.drive([]string{"PROXY=" + proxy}, append(detours("outage"),
		script("cli", "ramet group hold $(ramet group create) & "+wait+"; kill $!; wait $!; test -e renewed"),
		script("mcp", overMCP(wait)+"; test -e renewed"))...)

	must(t, client.Health(bounded(t)))
	must(t, s.DeleteGroup(bounded(t), group.ID))
	refused(t, <-held, ramet.NotFound, "no group")
}

func TestAGapInTheOutputIsNoSuccess(t *testing.T) {
	s := &testServer{t: t, url: serveHTTP(t, func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"type":"process","process":{"id":"p"}}
			{"type":"stdout","offset":5,"data":"aGkK"}
			{"type":"exit","exit":{"outcome":"exited","exit_code":0}}`+"\n")
	})}
	equal(t, s.script("/", "ramet exec box true; echo $?"), "hi\nramet: bytes 0 to 5 of the stdout are no longer kept\n125")
}

func TestClientsLoseNoData(t *testing.T) {
	s := startServer(t)
	s.drive([]string{"PROXY=" + cuttingProxy(t, s.url, 1<<20)}, append(detours("data"), detours("forks")[0])...)

	b := s.box(ramet.CreateOptions{Name: "box"})
	process := b.process(b.start(ramet.Command{Line: "cat", StdinOpen: true}))
	must(t, process.Write(bounded(t), []byte("written, ")))
	must(t, process.Feed(bounded(t), strings.NewReader("and then fed")))
	equal(t, b.finish(process.ID).Stdout, "written, and then fed")

	equal(t, s.script(t.TempDir(), `set -e; umask 022; touch export; id=$(ramet snapshot take box)
		ramet snapshot export --without-image $id export; ramet snapshot rm $id
		id=$(ramet artifact save box .); ramet artifact get $id artifact; ramet artifact get $id - >redirected; stat -c '%n %a' *`),
		"artifact 600\nexport 600\nredirected 600")
}

func proxyTo(t *testing.T, server string) *httputil.ReverseProxy {
	target, err := url.Parse(server)
	must(t, err)
	return &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) }, Transport: &http.Transport{DisableKeepAlives: true}, FlushInterval: -1,
		ErrorLog: log.New(io.Discard, "", 0),
	}
}

func serveHTTP(t *testing.T, handle http.HandlerFunc) string {
	server := httptest.NewServer(handle)
	t.Cleanup(server.Close)
	return server.URL
}

// cutBody fails after its first bytes.
type cutBody struct {
	io.ReadCloser
	left int
}

func (b *cutBody) Read(p []byte) (int, error) {
	if b.left <= 0 {
		return 0, io.ErrClosedPipe
	}
	n, err := b.ReadCloser.Read(p)
	b.left -= n
	return n, err
}

// cuttingProxy breaks off each body after about so many bytes.
func cuttingProxy(t *testing.T, server string, bytes int) string {
	proxy := proxyTo(t, server)
	proxy.ModifyResponse = func(answer *http.Response) error {
		answer.Body = &cutBody{answer.Body, bytes}
		return nil
	}
	return serveHTTP(t, func(w http.ResponseWriter, r *http.Request) {
		r.Body = &cutBody{r.Body, bytes}
		proxy.ServeHTTP(w, r)
	})
}
