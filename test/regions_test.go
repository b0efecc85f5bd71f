package test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/maxmind/mmdbwriter"
	"github.com/maxmind/mmdbwriter/mmdbtype"

	"ramet/internal/sys/region"
	ramet "ramet/sdk/go"
)

// cities has the default region first.
var cities = []struct {
	name                string
	latitude, longitude float64
}{{"frankfurt", 50.1, 8.7}, {"virginia", 38.9, -77.4}, {"singapore", 1.3, 103.8}, {"oregon", 45.6, -121.2}, {"sydney", -33.9, 151.2}}

// world is an edge over regions, each one server behind a link with a delay. Its client is the edge's.
type world struct {
	*testServer
	regions []*regionServer
}

type regionServer struct {
	*testServer
	name  string
	flags []string
	link  *slowLink
}

func startWorld(t *testing.T, count int, flags ...string) *world {
	w, dir, address := &world{}, t.TempDir(), "127.0.0.1:"+fmt.Sprint(freePort(t))
	file := "default = 'frankfurt'\ntrusted-proxies = ['127.0.0.1']\nlatitude-header = 'Cdn-Latitude'\nlongitude-header = 'Cdn-Longitude'\nmaxmind = 'city.mmdb'\n"
	for _, city := range cities[:count] {
		r := &regionServer{testServer: newTestServer(t), name: city.name}
		r.flags = append([]string{"--region", city.name, "--domain", "http://localhost:" + strings.Split(address, ":")[1]}, flags...)
		w.regions = append(w.regions, r)
	}
	for i, r := range w.regions {
		if i > 0 {
			r.flags = append(r.flags, "--home", w.regions[0].link.url())
		}
		r.startProcess(r.flags...)
		r.link = newSlowLink(t, strings.TrimPrefix(r.url, "http://"), time.Duration(1+4*i)*time.Millisecond)
		file += fmt.Sprintf("[[region]]\nname = %q\nurl = %q\nlatitude = %v\nlongitude = %v\n", r.name, r.link.url(), cities[i].latitude, cities[i].longitude)
	}
	must(t, os.WriteFile(dir+"/regions.toml", []byte(file), 0o644))
	writeCities(t, dir+"/city.mmdb")
	w.testServer = &testServer{t: t, log: new(syncBuffer)}
	edge := exec.Command(binary, "edge", dir+"/regions.toml", "--listen", address)
	edge.Stderr = w.log
	must(t, edge.Start())
	t.Cleanup(func() {
		if must(t, edge.Process.Signal(syscall.SIGTERM)); edge.Wait() != nil || t.Failed() {
			t.Errorf("the edge's log:\n%s", w.log)
		}
		for _, r := range w.regions {
			r.shutDown()
		}
	})
	w.awaitReady(0, nil)
	return w
}

// writeCities puts 203.0.113.0/24 in Tokyo.
func writeCities(t *testing.T, path string) {
	tree, err := mmdbwriter.New(mmdbwriter.Options{DatabaseType: "GeoLite2-City", IncludeReservedNetworks: true})
	must(t, err)
	_, tokyo, _ := net.ParseCIDR("203.0.113.0/24")
	must(t, tree.Insert(tokyo, mmdbtype.Map{"location": mmdbtype.Map{"latitude": mmdbtype.Float64(35.7), "longitude": mmdbtype.Float64(139.7)}}))
	file, err := os.Create(path)
	must(t, err)
	defer file.Close()
	must(t, errorOf(tree.WriteTo(file)))
}

// slowLink carries TCP with a delay each way.
type slowLink struct {
	net.Listener
	// down resets what comes.
	down atomic.Bool
	// lose has it drop each answer to a request with this text, and reset the connection.
	lose atomic.Pointer[string]
}

func (l *slowLink) url() string { return "http://" + l.Addr().String() }

func newSlowLink(t *testing.T, to string, delay time.Duration) *slowLink {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	l := &slowLink{Listener: listener}
	t.Cleanup(func() { l.Close() })
	carry := func(from, to net.Conn, passes func(data string) bool) {
		defer from.Close()
		defer to.Close()
		for buffer := make([]byte, 256<<10); ; {
			n, err := from.Read(buffer)
			if time.Sleep(delay); err != nil || l.down.Load() || !passes(string(buffer[:n])) || errorOf(to.Write(buffer[:n])) != nil {
				return
			}
		}
	}
	go func() {
		for near, err := l.Accept(); err == nil; near, err = l.Accept() {
			far, err := net.Dial("tcp", to)
			if err != nil {
				near.Close()
				continue
			}
			var doomed atomic.Bool
			go carry(far, near, func(string) bool { return !doomed.Load() })
			go carry(near, far, func(data string) bool {
				if text := l.lose.Load(); text != nil && strings.Contains(data, *text) {
					doomed.Store(true)
				}
				return true
			})
		}
	}()
	return l
}

// from returns a client whose CDN says that it is somewhere. It never tries again.
func (w *world) from(key string, headers ...string) *ramet.Client {
	transport := new(http.Transport)
	w.t.Cleanup(transport.CloseIdleConnections)
	return ramet.NewClient(ramet.Config{URL: w.url, APIKey: key, RetryFor: -1, HTTPClient: &http.Client{Transport: withHeaders{transport, headers}}})
}

type withHeaders struct {
	http.RoundTripper
	pairs []string
}

func (h withHeaders) RoundTrip(r *http.Request) (*http.Response, error) {
	for i := 0; i < len(h.pairs); i += 2 {
		r.Header.Set(h.pairs[i], h.pairs[i+1])
	}
	return h.RoundTripper.RoundTrip(r)
}

func at(latitude, longitude any) []string {
	return []string{"Cdn-Latitude", fmt.Sprint(latitude), "Cdn-Longitude", fmt.Sprint(longitude)}
}

func (w *world) regionOf(s *ramet.Sandbox) string {
	for _, r := range w.regions {
		if region.Name(r.name).Code() == region.CodeOf(s.ID) {
			return r.name
		}
	}
	return s.ID
}

func (w *world) make(client *ramet.Client, options ramet.CreateOptions) *box {
	w.t.Helper()
	return (&testServer{t: w.t, Client: client, url: w.url}).box(options)
}

func (w *world) awaitHealthy(count int) {
	w.t.Helper()
	eventually(w.t, "the edge sees it", func() bool {
		_, said := get(w.t, w.url+"/livez")
		return strings.Count(said, "true") == count
	})
}

func TestEdge(t *testing.T) {
	w, ctx := startWorld(t, 3, "--max-sandboxes", "4"), bounded(t)
	frankfurt, virginia := w.regions[0], w.regions[1]
	key, err := w.CreateKey(ctx, ramet.KeyOptions{})
	must(t, err)
	boston, tokyo := w.from(key.Secret, at(42.4, -71.1)...), w.from(key.Secret, "X-Forwarded-For", "198.51.100.1, 203.0.113.9")
	for client, want := range map[*ramet.Client]string{
		boston: "virginia", tokyo: "singapore", w.from(key.Secret): "frankfurt", w.from(key.Secret, at("NaN", 1)...): "frankfurt",
		w.from(key.Secret, "X-Forwarded-For", "203.0.113.9, 198.51.100.1"):      "frankfurt",
		w.from(key.Secret, append(at(42, -71), "Ramet-Region", "singapore")...): "singapore",
	} {
		b := w.make(client, usual)
		equal(t, w.regionOf(b.sandbox), want)
		b.remove()
	}
	contains(t, w.script("/", "curl -si --interface 127.0.0.2 -H 'Cdn-Latitude: 42' -H 'Cdn-Longitude: -71' -d '{\"ttl_ms\":1}' -H 'X-API-Key: x' -H \"Authorization: Bearer $RAMET_API_KEY\" $RAMET_URL/api/v1/sandboxes"), "Ramet-Region: frankfurt")
	contains(t, w.script("/", "! RAMET_URL=$RAMET_URL/regions/mars ramet ls"), `region: there is no "mars"`)
	contains(t, w.script("/", "RAMET_URL=$RAMET_URL/regions/virginia ramet run hostname"), "sb"+region.Name("virginia").Code())

	// Later calls find it by its id, its name, its token and its port's URL.
	b := w.make(boston, ramet.CreateOptions{Name: "work"})
	indexServer := b.start(ramet.Command{Line: "echo served >index.html; python3 -m http.server 8000"})
	b.await("curl -s localhost:8000")
	port, err := b.sandbox.Port(ctx, 8000)
	must(t, err)
	equal(t, w.script("/", "curl -s "+port.URL+" -H '"+ramet.PortTokenHeader+": "+port.Token+"'; head -c 5M /dev/zero | ramet exec work 'wc -c'; RAMET_API_KEY="+b.sandbox.AccessToken+" ramet exec work 'echo in'"), "served\n5242880\nin")
	tunnel, err := tokyo.Sandbox(b.sandbox.ID).Dial(ctx, 8000)
	must(t, err)
	_, _ = io.WriteString(tunnel, "GET / HTTP/1.0\r\n\r\n")
	answer, _ := io.ReadAll(tunnel)
	contains(t, string(answer)+fmt.Sprint(tunnel.Close()), "served")
	refused(t, errorOf(tokyo.Create(ctx, ramet.CreateOptions{Name: "work"})), ramet.Conflict, "name")
	refused(t, errorOf(tokyo.Get(ctx, "none")), ramet.NotFound, "no sandbox")
	refused(t, errorOf(tokyo.Create(ctx, ramet.CreateOptions{Template: "none"})), ramet.NotFound, "none")
	b.snapshot("kept")
	copied := w.make(tokyo, ramet.CreateOptions{Snapshot: "kept"})
	copied.run("touch new")
	equal(t, []any{w.regionOf(copied.sandbox), copied.diff(ramet.Ref{Snapshot: "kept"})}, []any{"virginia", []string{"a new"}})

	// A full region is passed over, and a list has all in order.
	made := []string{b.sandbox.ID, copied.sandbox.ID}
	for _, want := range []string{"virginia", "virginia", "frankfurt", "frankfurt"} {
		next := w.make(boston, usual)
		equal(t, w.regionOf(next.sandbox), want)
		made = append(made, next.sandbox.ID)
	}
	made = append(made, w.make(tokyo, usual).sandbox.ID)
	var listed []string
	for filter, more := (ramet.Filter{Limit: 2}), true; more; more = filter.After != "" {
		page, next, err := w.Page(ctx, filter)
		must(t, err)
		for _, s := range page {
			listed = slices.Insert(listed, 0, s.ID)
		}
		filter.After = next
	}
	equal(t, listed, made)
	contains(t, w.httpJSON(400, "GET", "/sandboxes?label=a=50%", "")["message"].(string), "query")
	snapshots, err := tokyo.ListSnapshots(ctx)
	equal(t, []any{len(snapshots), err}, []any{1, nil})
	for _, id := range made[1:] {
		must(t, w.Sandbox(id).Delete(ctx))
	}

	// A command whose answer is lost is not sent again, and a create's sandbox is removed.
	virginia.link.lose.Store(new("echo once"))
	w.script("/", "! curl -s -d '{\"command\":\"echo once >>ran\"}' -H \"Authorization: Bearer $RAMET_API_KEY\" $RAMET_URL/api/v1/sandboxes/work/exec")
	equal(t, b.run("cat ran"), "once")
	virginia.link.lose.Store(new("POST /api/v1/sandboxes "))
	equal(t, w.regionOf(w.make(boston, usual).sandbox), "frankfurt")
	virginia.link.lose.Store(nil)
	eventually(t, "it is withdrawn", func() bool { running, _ := virginia.List(ctx, ramet.Running); return len(running) == 1 })

	// But not if a repetition has been given it meanwhile.
	marked := ramet.NewClient(ramet.Config{URL: virginia.url, APIKey: adminKey, HTTPClient: &http.Client{Transport: withHeaders{&http.Transport{DisableKeepAlives: true}, []string{"Ramet-Attempt", "one"}}}})
	first := w.make(marked, ramet.CreateOptions{IdempotencyKey: "twice"})
	equal(t, virginia.box(ramet.CreateOptions{IdempotencyKey: "twice"}).sandbox.ID, first.sandbox.ID)
	virginia.script("/", `curl -fs -d '{"idempotency_key":"twice","attempt":"one"}' -H "Authorization: Bearer $RAMET_API_KEY" $RAMET_URL/api/v1/withdrawals`)
	first.run("true")

	// Settings reach all regions, or say which they have missed. Keys work while the default region is down.
	must(t, w.SetQuota(ctx, "team", ramet.Quota{Use: ramet.Use{CPUs: 7}}))
	quota, _, err := virginia.Quota(ctx, "team")
	equal(t, []any{quota.CPUs, err}, []any{7, nil})
	frankfurt.kill()
	w.awaitHealthy(2)
	refused(t, boston.WithKey(adminKey).SetQuota(ctx, "team", ramet.Quota{}), ramet.Unavailable, "not in force in frankfurt")
	equal(t, w.regionOf(w.make(w.from(key.Secret), usual).sandbox), "virginia")
	found, err := boston.List(ctx, ramet.Running)
	refused(t, err, ramet.Unavailable, "did not answer: frankfurt")
	equal(t, len(found), 3)
	refused(t, errorOf(boston.Get(ctx, "none")), ramet.Stopping, "may be in a region that does not answer")
	equal(t, w.script("/", packages+`/python/bin/python -c '
import ramet
try: ramet.Client().sandboxes.list()
except ramet.IncompleteListError as e: print(*e.missing_regions, len(e.found))'
cd `+packages+`/node; node -e 'new (require("ramet").Client)().sandboxes.list().catch(e => console.log(...e.missingRegions, e.found.length))'`), "frankfurt 3\nfrankfurt 3")
	frankfurt.startProcess(frankfurt.flags...)
	w.awaitHealthy(3)
	must(t, b.process(indexServer).Kill(ctx))
	b.finish(indexServer)
	b.serveApp("127.0.0.1", 8000, nil)
	ofKey := obtainAll(t, w.WithKey(key.Secret), b.sandbox.ID)
	ofKey.checkWorks()
	must(t, w.RevokeKey(ctx, key.ID))
	ofKey.checkEnded("revoked")
	eventually(t, "the key ends everywhere", func() bool { return ramet.Is(errorOf(b.sandbox.Run(ctx, "true")), ramet.Unauthenticated) })
}
