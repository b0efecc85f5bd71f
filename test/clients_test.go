package test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"ramet/internal/app/server"
	ramet "ramet/sdk/go"
)

var (
	tools, _    = filepath.Abs("../.build/tools")
	testdata, _ = filepath.Abs("testdata")
)

// takeTurns lets all programs run at once, but under emulation one at a time, or their own time limits would end them.
func takeTurns(programs int) (await func() (done func())) {
	if onMicroVM && accel == "tcg" {
		programs = 1
	}
	turns := make(chan struct{}, max(programs, 1))
	return func() func() {
		turns <- struct{}{}
		return func() { <-turns }
	}
}

// bootAhead is for clients that do not wait for an emulated boot.
func (s *testServer) bootAhead(templates ...string) {
	for _, name := range byBackEnd(nil, templates) {
		s.box(ramet.CreateOptions{Template: name}).remove()
	}
}

// drive runs programs at the same time, each with what `ramet env` prints, and each must end by saying that it has passed.
func (s *testServer) drive(env []string, lines ...string) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*patience)
	defer cancel()
	var all sync.WaitGroup
	turns := takeTurns(len(lines))
	for _, line := range lines {
		dir := s.t.TempDir()
		command := s.shellWithin(ctx, dir, `eval "$(ramet env)"; PATH=$PATH:$NODE_PATH/.bin; exec `+line)
		command.Env = append(command.Env, "HOME="+dir, "NODE_PATH="+tools+"/clients/node_modules", "TOOLS="+tools, "DATA="+testdata, "PYTHONDONTWRITEBYTECODE=1")
		command.Env = append(command.Env, env...)
		all.Go(func() {
			defer turns()()
			began := time.Now()
			defer func() { s.t.Logf("%s: %v", line, time.Since(began)) }()
			if output, err := command.CombinedOutput(); err != nil || !strings.HasSuffix(string(output), "passed\n") {
				s.t.Errorf("%s: %v\n%s", line, err, output)
			}
		})
	}
	all.Wait()
}

func TestOfficialClients(t *testing.T) {
	buildInterpreter(t)
	w := newInternet(t)
	w.web.HandleFunc("/seen", func(out http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprint(out, strings.ToUpper(r.Header.Get("Authorization"))) // In another form, so that the gateway does not hide it.
	})
	w.web.HandleFunc("/said", func(out http.ResponseWriter, r *http.Request) { _, _ = fmt.Fprint(out, r.Header.Get("Authorization")) })
	registry, image := w.serveRegistry(), imageOf(t, v1.Config{}, busybox(t))
	s := startServer(t, w.options, func(o *server.Options) { o.Limits.MemoryMiB = 8192 })
	s.bootAhead("podflare", "code-interpreter")
	ctx := bounded(t)
	must(t, errorOf(s.SetSecret(ctx, "BOUND", secretValue, ramet.Binding{Hosts: []string{"api.ok.test"}})))
	must(t, s.SetQuota(ctx, "full", ramet.Quota{Use: ramet.Use{CPUs: 1}}))
	s.drive([]string{
		"PRIVATE_IMAGE=" + registry.push("private/small", image), "PUBLIC_IMAGE=" + registry.push("small", image),
		"FULL_PROJECT_KEY=" + s.httpJSON(201, "POST", "/keys", `{"project":"full"}`)["secret"].(string),
		"SMALL_SANDBOX=" + s.box(ramet.CreateOptions{DiskMiB: 16, TTL: ramet.NoTTL}).sandbox.ID,
	},
		"node $DATA/clients/e2b.cjs e2b", "node $DATA/clients/e2b.cjs e2b-old", "node $DATA/clients/others.cjs", "bash $DATA/clients/cli.sh",
		"$TOOLS/clients/bin/python $DATA/clients/with_e2b.py sync", "$TOOLS/clients/bin/python $DATA/clients/with_e2b.py async",
		"$TOOLS/clients/bin/python $DATA/clients/with_podflare.py",
	)
	contains(t, s.script("/", "ramet audit -n 5000"), "e2b.createSandbox")
	if stored := s.storedRecords(); strings.Contains(stored, "for the others") || strings.Contains(stored, "value-of-it") {
		t.Fatal("a secret is stored in the clear")
	}
}

func TestForeignRoutesKeepToKeysAndTokens(t *testing.T) {
	s := startServer(t)
	b, other := s.box(usual), s.box(usual)
	key := func(options string) string { return s.httpJSON(201, "POST", "/keys", options)["secret"].(string) }
	reader, user, stranger := key(`{"scope":"read"}`), key(`{"scope":"sandboxes"}`), key(`{"project":"tenant"}`)
	must(t, s.SetCeiling(bounded(t), "default", ramet.Ceiling{PrivatePorts: true}))
	own, inside := "/sandboxes/"+b.sandbox.ID, "-H 'E2b-Sandbox-Id: "+b.sandbox.ID+"' "
	rpc := "/process.Process/List -H 'Content-Type: application/json' -d {} " + inside
	ask := func(key, request, field string) string {
		var answer map[string]any
		must(t, json.Unmarshal([]byte(s.script("/", "curl -sS -H 'X-API-Key: "+key+"' $RAMET_URL"+request)), &answer))
		return answer[field].(string)
	}
	volume, brief := ask(user, `/volumes -d '{"name":"v"}'`, "volumeID"), s.httpJSON(201, "POST", "/keys", `{}`)
	content, kept, revoked := "/volumecontent/"+volume, ask(user, "/volumes/"+volume, "token"), ask(brief["secret"].(string), "/volumes/"+volume, "token")
	s.script("/", "ramet keys rm "+brief["id"].(string))
	for _, c := range [][3]string{
		{reader, own, `"domain":"localhost:` + s.url[strings.LastIndex(s.url, ":")+1:] + `","allowInternetAccess"`}, // without its token
		{reader, own + " -X DELETE", "403"},
		{reader, "/v1" + own + "/exec -d {}", "403"},
		{user, `/v3/templates -d '{"name":"a"}'`, "403"},
		{user, `/secrets -d '{"name":"a","value":"b"}'`, "403"},
		{stranger, own + "/connect -d {}", "404"},
		{stranger, "/v1" + own + "/exec -d {}", "404"},
		{b.sandbox.AccessToken, own + " -X DELETE", "403"},
		{b.sandbox.AccessToken, "/v1" + own + "/fork -d {}", "403"},
		{b.sandbox.AccessToken, rpc, "200"},
		{other.sandbox.AccessToken, rpc, "401"},
		{adminKey, rpc, "401"},
		{"", "/contexts -H 'E2b-Sandbox-Port: 49999' " + inside, "401"},
		{"", "/files?path=/etc/passwd " + inside, "401"},
		{"", "'/templates/a/files/b?project=default&expires=9999999999&signature=0' -X PUT", "401"},
		{user, `/v2/sandboxes -d '{"network":{"allowPublicTraffic":true}}'`, "no public ports"},
		{user, `/v2/sandboxes -d '{"secure":false}'`, "envdAccessToken"},
		{user, `/v2/sandboxes -d '{"gpus":1}'`, "gpus: Ramet does not support"},
		{user, `/v2/sandboxes -d '{"timeout":9223372036854775807}'`, "timeout: must be"},
		{user, `/v2/sandboxes -d '{"envVars":[]}'`, "envVars: cannot be"},
		{user, `/v1/sandboxes -d '{'`, "not JSON"},
		{user, `/v2/sandboxes?order=up`, "order: must be"},
		{user, `/v2/sandboxes?metadata=a=50%`, "query: is not escaped"},
		{stranger, own + "/logs", "404"},
		{b.sandbox.AccessToken, "/files?path=a -F file=@/etc/passwd -F file=@/etc/group " + inside, "the upload has more"},
		{kept, "'" + content + "/dir?path=a&mode=32768' -X POST", "mode: must be"},
		{kept, content + "/path?path=/", "200"},
		{revoked, content + "/path?path=/", "401"},
	} {
		line := fmt.Sprintf(`curl -sS -w ' %%{http_code}' -H 'Authorization: Bearer %[1]s' -H 'X-Access-Token: %[1]s' $RAMET_URL%s`, c[0], c[1])
		if answer := s.script("/", line); !strings.Contains(answer, c[2]) || (len(c[2]) == 3 && !strings.HasSuffix(answer, c[2])) {
			t.Errorf("%s: %s", c[1], answer)
		}
	}
}
