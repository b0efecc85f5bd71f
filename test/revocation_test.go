package test

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"

	"ramet/internal/project/secrets"
	ramet "ramet/sdk/go"
)

// obtained is all that one key has got hold of through one URL: what lets somebody in, and what is open.
type obtained struct {
	t      *testing.T
	ctx    context.Context
	client *ramet.Client
	web    *http.Client
	// passes each make a request, and return its status and body.
	passes map[string]func() string
	// streams each get the last of what was said, once that has ended.
	streams map[string]chan string
}

// send keeps a port URL's name for the Host, and takes headers in pairs.
func (o *obtained) send(method, address string, body io.Reader, headers ...string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(o.ctx, method, address, body)
	if err != nil {
		return nil, err
	}
	if strings.HasPrefix(address, "/") {
		request.URL, _ = url.Parse(o.client.Config().URL + address)
	}
	request.URL.Host = strings.TrimPrefix(o.client.Config().URL, "http://")
	for ; len(headers) > 0; headers = headers[2:] {
		request.Header.Set(headers[0], headers[1])
	}
	return o.web.Do(request)
}

func (o *obtained) ask(method, address, body string, headers ...string) string {
	response, err := o.send(method, address, strings.NewReader(body), headers...)
	must(o.t, err)
	defer response.Body.Close()
	text, _ := io.ReadAll(io.LimitReader(response.Body, 4096))
	return itoa(response.StatusCode) + " " + string(text)
}

func (o *obtained) field(answer, name string) string {
	var fields map[string]any
	if json.Unmarshal([]byte(answer[len("200 "):]), &fields) != nil || fields[name] == nil {
		o.t.Fatalf("%s has no %s", answer, name)
	}
	return fields[name].(string)
}

func (o *obtained) addPass(name, method, address string, headers ...string) {
	o.passes[name] = func() string { return o.ask(method, address, "", headers...) }
}

func (o *obtained) hold(name string, wait func() string) {
	ended := make(chan string, 1)
	o.streams[name] = ended
	go func() { ended <- wait() }()
}

func (o *obtained) addStream(name, method, address, body string, headers ...string) {
	response, err := o.send(method, address, strings.NewReader(body), headers...)
	must(o.t, err)
	equal(o.t, name+" "+response.Status, name+" 200 OK")
	o.hold(name, func() string {
		defer response.Body.Close()
		text, _ := io.ReadAll(response.Body)
		return string(text)
	})
}

// obtainAll takes a sandbox that serves testdata/app.py on port 8000.
func obtainAll(t *testing.T, client *ramet.Client, id string) *obtained {
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	t.Cleanup(cancel)
	web := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	o := &obtained{t, ctx, client, web, map[string]func() string{}, map[string]chan string{}}
	box, err := client.Get(ctx, id)
	must(t, err)
	port, err := box.Port(ctx, 8000)
	must(t, err)
	link, err := box.Link(ctx, 8000, time.Hour)
	must(t, err)
	linkOfToken, err := client.WithKey(box.AccessToken).Sandbox(id).Link(ctx, 8000, time.Hour)
	must(t, err)
	saved, err := box.SaveArtifact(ctx, "/etc/hosts", ramet.ArtifactOptions{})
	must(t, err)
	download, err := client.LinkArtifact(ctx, saved.ID, time.Hour)
	must(t, err)
	own := "/api/v1/sandboxes/" + id
	asKey := []string{"Authorization", "Bearer " + client.Config().APIKey}
	asToken := []string{"Authorization", "Bearer " + box.AccessToken}
	handle := o.ask("POST", "/sandboxes/"+id+"/connect", "{}", asKey...)
	envdToken := o.field(handle, "envdAccessToken")
	inside := []string{"E2b-Sandbox-Id", id, "X-Access-Token", envdToken}
	sum := sha256.Sum256([]byte("/etc/hosts:read::" + envdToken))
	signed := "/files?path=/etc/hosts&signature=v1_" + url.QueryEscape(base64.RawStdEncoding.EncodeToString(sum[:]))
	_, linkQuery, _ := strings.Cut(link.URL, "?")

	o.addPass("access token", "GET", own+"/files?path=/etc/hosts", asToken...)
	o.addPass("access token at a port", "GET", port.URL, ramet.PortTokenHeader, box.AccessToken)
	o.addPass("port token", "GET", port.URL, ramet.PortTokenHeader, port.Token)
	o.addPass("link", "GET", link.URL)
	o.addPass("link made with the token", "GET", linkOfToken.URL)
	o.addPass("cookie", "GET", port.URL, "Cookie", linkQuery)
	o.addPass("artifact's link", "GET", download.URL)
	o.addPass("E2B's token", "GET", "/files?path=/etc/hosts", inside...)
	o.addPass("E2B's traffic token", "GET", port.URL, "E2B-Traffic-Access-Token", o.field(handle, "trafficAccessToken"))
	o.addPass("E2B's signed URL", "GET", signed)
	o.addPass("E2B's signed URL on the sandbox's host", "GET", strings.Replace(port.URL, "8000-", "49983-", 1)+signed)

	const start = `{"process":{"cmd":"sleep","args":["600"]}}`
	o.addStream("says why: events", "GET", "/api/v1/events/stream", "", asKey...)
	o.addStream("says why: terminal", "POST", own+"/exec/stream", `{"command":"sleep 600","pty":{"columns":80,"rows":24}}`, asKey...)
	o.addStream("says why: output, by token", "POST", own+"/exec/stream", `{"command":"sleep 600"}`, asToken...)
	o.addStream("says why: E2B's command", "POST", "/process.Process/Start", "\x00\x00\x00\x00"+string(rune(len(start)))+start, append(inside, "Content-Type", "application/connect+json")...)
	o.addStream("Podflare's terminal", "POST", "/v1/sandboxes/"+id+"/pty", `{"argv":["sleep","600"]}`, asKey...)
	o.addStream("events of a port", "GET", port.URL+"/events?"+linkQuery, "")
	tunnel, err := box.Dial(ctx, 8000)
	must(t, err)
	context.AfterFunc(ctx, tunnel.Reset)
	o.hold("tunnel", func() string { return fmt.Sprint(io.ReadAll(tunnel)) })
	socket, _, err := websocket.Dial(ctx, client.Config().URL, &websocket.DialOptions{
		HTTPClient: web, Host: strings.TrimPrefix(port.URL, "http://"), HTTPHeader: http.Header{ramet.PortTokenHeader: {port.Token}},
	})
	must(t, err)
	o.hold("WebSocket", func() string {
		defer socket.CloseNow() //nolint:errcheck // It has ended.
		return fmt.Sprint(socket.Read(ctx))
	})
	return o
}

// addTheRest adds what does not depend on the node or the region.
func (o *obtained) addTheRest(b *box) {
	asKey := []string{"Authorization", "Bearer " + o.client.Config().APIKey}
	upload := o.field(o.ask("GET", "/templates/a/files/b", "", asKey...), "url")
	o.passes["E2B's upload URL"] = func() string { return strings.Replace(o.ask("PUT", upload, ""), "400 ", "200 ", 1) } // That it is no archive is found out later.
	session := b.server.mcpSession(o.client.Config().APIKey)
	o.addStream("MCP", "GET", "/mcp", "", append(asKey, "Mcp-Session-Id", session.session)...)

	ssh := b.server.shellWithin(o.ctx, o.t.TempDir(), "HOME=$PWD RAMET_API_KEY="+o.client.Config().APIKey+" exec ramet ssh "+b.sandbox.ID+" 'touch by-ssh; sleep 600'")
	o.hold("SSH", func() string { return fmt.Sprint(ssh.Run()) })
	b.await("rm by-ssh")

	// An input that waits for more must end too, though nothing is being written.
	process := b.start(ramet.Command{Line: "cat", StdinOpen: true})
	input, feed := io.Pipe()
	context.AfterFunc(o.ctx, func() { _ = feed.Close() })
	o.hold("input", func() string {
		response, err := o.send("POST", "/api/v1/sandboxes/"+b.sandbox.ID+"/processes/"+process+"/stdin", input, asKey...)
		if err != nil {
			return err.Error()
		}
		return fmt.Sprint(response.Status, response.Body.Close())
	})
	must(o.t, errorOf(io.WriteString(feed, "typed\n")))
	b.awaitOutput(process, "typed")
}

func (o *obtained) checkWorks() {
	o.t.Helper()
	for name, pass := range o.passes {
		if answer := pass(); !strings.HasPrefix(answer, "200 ") {
			o.t.Errorf("%s does not work: %s", name, answer)
		}
	}
	for name, ended := range o.streams {
		if len(ended) > 0 {
			o.t.Fatalf("%s has ended: %s", name, <-ended)
		}
	}
}

func (o *obtained) checkEnded(cause string) {
	o.t.Helper()
	for name, ended := range o.streams {
		select {
		case last := <-ended:
			if strings.HasPrefix(name, "says why") && !strings.Contains(last, cause) {
				o.t.Errorf("%s ended with %q", name, last)
			}
		case <-time.After(patience):
			o.t.Fatalf("%s goes on", name)
		}
	}
	for name, pass := range o.passes {
		if answer := pass(); !regexp.MustCompile(`^40[13] .*` + cause).MatchString(answer) {
			o.t.Errorf("%s gets %s", name, answer)
		}
	}
}

func (s *testServer) newKey(options ramet.KeyOptions) ramet.Key {
	made, err := s.CreateKey(bounded(s.t), options)
	must(s.t, err)
	return made
}

func TestAllThatAKeyObtainedEndsWithIt(t *testing.T) {
	s := startServer(t)
	b := s.box(usual)
	v := b.serveApp("127.0.0.1", 8000, nil)
	revoked, kept := s.newKey(ramet.KeyOptions{}), s.newKey(ramet.KeyOptions{})
	ofRevoked, ofKept := obtainAll(t, s.clientWith(revoked.Secret), b.sandbox.ID), obtainAll(t, s.clientWith(kept.Secret), b.sandbox.ID)
	ofRevoked.addTheRest(b)
	ofKept.addTheRest(b)
	ticket := ofRevoked.field(ofRevoked.ask("POST", "/dashboard/tickets", "", "Authorization", "Bearer "+revoked.Secret), "ticket")
	ofRevoked.checkWorks()
	must(t, s.RevokeKey(bounded(t), revoked.ID))
	ofRevoked.addPass("sign-in link", "POST", "/dashboard/key", "Authorization", "Bearer "+ticket)
	ofRevoked.checkEnded("revoked")
	ofKept.checkWorks()

	// A token cannot be passed off as another key's, or as one that names none.
	theirs, err := s.clientWith(kept.Secret).Get(bounded(t), b.sandbox.ID)
	must(t, err)
	for _, forged := range []string{strings.Replace(theirs.AccessToken, kept.ID, "admin", 1), strings.TrimSuffix(theirs.AccessToken, "_of_"+kept.ID)} {
		refused(t, errorOf(s.clientWith(forged).Sandbox(b.sandbox.ID).Run(bounded(t), "true")), ramet.Unauthenticated, "wrong")
	}

	// An expiry needs no request to take effect. That of a link ends its streams too.
	lasts := patience / 30
	link, err := b.sandbox.Link(bounded(t), 8000, lasts)
	must(t, err)
	events := v.open("GET", "/events?"+link.URL[strings.Index(link.URL, "?")+1:], nil)
	brief := s.clientWith(s.newKey(ramet.KeyOptions{TTL: lasts}).Secret)
	seen, err := brief.Get(bounded(t), b.sandbox.ID)
	must(t, err)
	holder := s.clientWith(seen.AccessToken).Sandbox(b.sandbox.ID)
	refused(t, errorOf(holder.Run(bounded(t), "sleep 600")), ramet.Unauthenticated, "expired")
	refused(t, errorOf(holder.Run(bounded(t), "true")), ramet.Unauthenticated, "expired")
	equal(t, errorOf(io.ReadAll(events.Body)), io.ErrUnexpectedEOF)
	ofKept.checkWorks()
}

// A build of E2B's runs apart from any request, and would move its template's tags when it ends.
func TestABuildOfE2BEndsWithItsKey(t *testing.T) {
	s := startServer(t)
	key := s.newKey(ramet.KeyOptions{})
	o := &obtained{t: t, ctx: bounded(t), client: s.Client, web: &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}}
	build := o.field(o.ask("POST", "/v3/templates", `{"name":"late"}`, "X-API-Key", key.Secret), "buildID")
	const recipe = `{"fromTemplate":"base","steps":[{"type":"RUN","args":["echo $((6*7))nd; sleep 600"]}]}`
	equal(t, o.ask("POST", "/v2/templates/late/builds/"+build, recipe, "X-API-Key", key.Secret), "202 ")
	status := func() string {
		return o.ask("GET", "/templates/late/builds/"+build+"/status", "", "X-API-Key", adminKey)
	}
	eventually(t, "the step runs", func() bool { return strings.Contains(status(), "42nd") })

	must(t, s.RevokeKey(bounded(t), key.ID))
	eventually(t, "the build fails", func() bool { return strings.Contains(status(), `"status":"error"`) })
	contains(t, status(), "was revoked")
	contains(t, o.ask("GET", "/templates/aliases/late", "", "X-API-Key", adminKey), "404 ")
}

func TestKeysAndWebhooksEndWithTheirMaker(t *testing.T) {
	var delivered atomic.Int32
	receiver := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { delivered.Add(1) }))
	defer receiver.Close()
	s, ctx := startServerProcess(t), bounded(t)
	adminBy := func(maker ramet.Key) ramet.Key {
		made, err := s.clientWith(maker.Secret).CreateKey(ctx, ramet.KeyOptions{Admin: true})
		must(t, err)
		return made
	}
	works := func(all ...ramet.Key) (found []bool) {
		for _, key := range all {
			found = append(found, errorOf(s.clientWith(key.Secret).Keys(ctx)) == nil)
		}
		return found
	}
	first := s.newKey(ramet.KeyOptions{Admin: true})
	child, successor := adminBy(first), adminBy(first)
	grandchild, tenant := adminBy(child), adminBy(successor)
	equal(t, []string{first.MadeBy, child.MadeBy}, []string{"", first.ID})
	s.script("/", "ramet ceiling default --open host.internal:"+receiver.URL[strings.LastIndex(receiver.URL, ":")+1:])
	webhook, err := s.clientWith(grandchild.Secret).CreateWebhook(ctx, receiver.URL, "sandbox.created")
	must(t, err)

	must(t, s.clientWith(successor.Secret).RevokeKey(ctx, first.ID))
	equal(t, works(first, child, grandchild, successor, tenant), []bool{false, false, false, true, true})
	s.script("/", "ramet keys rm --keep-made "+successor.ID)
	b := s.box(usual)
	s.kill()
	s.startProcess()
	equal(t, works(first, child, grandchild, successor, tenant), []bool{false, false, false, false, true})
	must(t, errorOf(s.clientWith(b.sandbox.AccessToken).Sandbox(b.sandbox.ID).Run(ctx, "true")))

	// The webhook's events wait until a key takes it over.
	all, err := s.Webhooks(ctx)
	equal(t, []any{all[0].Pending, delivered.Load(), err}, []any{1, int32(0), nil})
	contains(t, all[0].LastError, "ramet webhook retry "+webhook.ID)
	must(t, s.RetryWebhook(ctx, webhook.ID))
	eventually(t, "the event is delivered", func() bool { return delivered.Load() > 0 })
}

func TestTokensOfTheFirstReleaseEndWithAnyKeyOfTheirProject(t *testing.T) {
	onlyOnGVisor(t, "recorded release")
	s, ctx := newTestServer(t), bounded(t)
	s.startOnRelease(testdata + "/releases/0.1.0")
	admin := s.clientWith(adminKey)
	paused, err := s.Get(ctx, "paused")
	must(t, err)
	all, err := admin.Keys(ctx)
	must(t, err)
	artifacts, err := s.Artifacts(ctx, "")
	must(t, err)

	// These are as that release made them.
	token := regexp.MustCompile(paused.ID + `_[a-z2-7]{26}`).FindString(s.storedRecords())
	sign := func(key []byte, text string) string {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(text))
		return fmt.Sprintf("%x", mac.Sum(nil)[:20])
	}
	vault, err := secrets.Open(nil, []byte(releaseSecret))
	must(t, err)
	const until = "4102444800"
	port, err := paused.Port(ctx, 80)
	must(t, err)
	o := &obtained{t, ctx, s.Client, &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}, map[string]func() string{}, nil}
	o.addPass("access token", "GET", "/api/v1/sandboxes/paused/ports/80", "Authorization", "Bearer "+token)
	o.addPass("artifact's link", "GET", "/artifacts/"+artifacts[0].ID+"/a?expires="+until+"&signature="+sign(vault.Derive("artifact links"), artifacts[0].ID+" "+until))
	o.passes["link"] = func() string { // Only one who is let in learns that it is paused.
		return strings.Replace(o.ask("GET", port.URL+"/?ramet_link="+until+"."+sign([]byte(token), "link to 80 until "+until), ""), "503 Ramet: the sandbox is paused", "200 ", 1)
	}
	revoke := func(options ramet.KeyOptions) {
		made, err := admin.CreateKey(ctx, options)
		must(t, err)
		must(t, admin.RevokeKey(ctx, made.ID))
	}
	revoke(ramet.KeyOptions{Project: "other"})
	revoke(ramet.KeyOptions{Project: all[0].Project, Scope: ramet.ScopeRead})
	o.checkWorks()
	revoke(ramet.KeyOptions{Project: all[0].Project})
	o.checkEnded("before the server's upgrade")
	s.kill()
	s.startProcess()
	o.checkEnded("before the server's upgrade")
	must(t, errorOf(s.clientWith(paused.AccessToken).Sandbox("paused").Port(ctx, 80)))
}

// keysEndOnEveryNode obtains through one node, for a sandbox of another, and revokes through a third.
func keysEndOnEveryNode(t *testing.T, fleet *cluster) {
	a, b, c := fleet.nodes[0], fleet.nodes[1], fleet.nodes[2]
	own := fleet.boxOn(a, usual)
	own.serveApp("127.0.0.1", 8000, nil)
	maker := c.newKey(ramet.KeyOptions{Admin: true})
	key, err := c.WithKey(maker.Secret).CreateKey(bounded(t), ramet.KeyOptions{})
	must(t, err)
	ofKey, ofAdmin := obtainAll(t, b.WithKey(key.Secret), own.sandbox.ID), obtainAll(t, b.Client, own.sandbox.ID)
	ofKey.checkWorks()
	must(t, c.RevokeKey(bounded(t), maker.ID))
	ofKey.checkEnded("revoked")
	ofAdmin.checkWorks()

	// A link to the dashboard signs in through any node, though only one has its ticket.
	for _, n := range fleet.nodes {
		ticket := ofAdmin.field(ofAdmin.ask("POST", "/dashboard/tickets", "", "Authorization", "Bearer "+b.Config().APIKey), "ticket")
		through := &obtained{t: t, ctx: ofAdmin.ctx, client: n.Client, web: ofAdmin.web}
		equal(t, through.field(through.ask("POST", "/dashboard/key", "", "Authorization", "Bearer "+ticket), "key"), b.Config().APIKey)
	}
	must(t, a.deleteArtifacts())
}
