package quick

import (
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"ramet/internal/api"
	"ramet/internal/api/access"
	"ramet/internal/api/metrics"
	"ramet/internal/api/portproxy"
	"ramet/internal/api/router"
	"ramet/internal/fleet"
	"ramet/internal/image/imagecache"
	"ramet/internal/image/template"
	"ramet/internal/project/apikey"
	"ramet/internal/project/audit"
	"ramet/internal/project/secrets"
	"ramet/internal/sandbox"
	. "ramet/internal/sandbox/sandboxtest"
	"ramet/internal/storage/artifact"
	ramet "ramet/sdk/go"
)

const adminKey = "e2b_0123456789abcdef0123456789abcdef01234567"

// server is the real front ends on a fake node, reached through a network in memory. Its client has the admin key.
//
// It has keys, quotas, templates, artifacts and the audit log. The routes of the network, volumes, events,
// usage, the archive and backups have no service behind them.
type server struct {
	*ramet.Client
	t   *testing.T
	web *httptest.Server
}

// serve runs a test on a new server, with a fake clock.
func serve(t *testing.T, test func(t *testing.T, s *server), options ...Option) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		routes := router.New(openServices(t, options))
		t.Cleanup(routes.Close)
		s := &server{t: t, web: httptest.NewTestServer(t, routes.Front(routes))}
		s.Client = s.clientWith(adminKey)
		test(t, s)
	})
}

func openServices(t *testing.T, options []Option) api.Services {
	ctx := t.Context()
	log := slog.New(slog.DiscardHandler)
	db := OpenDatabase(t)
	keys, err := apikey.Open(ctx, db.Keys, adminKey)
	Must(t, err)
	vault, err := secrets.Open(db.Secrets, []byte("encrypts the secrets of these tests"))
	Must(t, err)
	templates, err := template.Open(ctx, db.Templates)
	Must(t, err)
	t.Cleanup(templates.Close)
	images, err := imagecache.Open(imagecache.Config{Dir: t.TempDir(), Store: db.Images, Log: log})
	Must(t, err)
	t.Cleanup(func() { Must(t, images.Close()) })

	var config Config
	useTemplates := func(c *Config) {
		c.Catalog = templates
		config = *c
	}
	node := NewNodeOn(t, db, append(options, useTemplates)...)
	templates.Start(images, noBuilds{}, nil)

	artifactDir := t.TempDir()
	artifacts, err := artifact.Open(ctx, artifact.Config{
		Dir:     artifactDir,
		Store:   db.Artifacts,
		Quotas:  node.Quotas,
		LinkKey: vault.Derive("artifact links"),
		Disk:    config.Disk,
		Content: artifact.LocalContent{Dir: artifactDir, Records: db.Artifacts},
	})
	Must(t, err)
	domain, err := portproxy.ParseDomain("", false, 80)
	Must(t, err)
	alone := fleet.SingleMachine{}
	return api.Services{
		Engine:    node.Engine,
		Images:    images,
		Templates: templates,
		Keys:      keys,
		Access:    &access.Issuer{Keys: keys, Secret: vault.Derive("tokens"), IsFirstRelease: alone.IsFirstRelease},
		Vault:     vault,
		Quotas:    node.Quotas,
		Buffers:   config.Buffers,
		Artifacts: artifacts,
		Fleet:     alone,
		Audit:     audit.New(db.Audit),
		Metrics:   metrics.New(metrics.Sources{}),
		Domain:    domain,
		Log:       log,
	}
}

func (s *server) clientWith(key string) *ramet.Client {
	inMemory := s.web.Client() // This also starts the server, and so gives it its URL.
	return ramet.NewClient(ramet.Config{URL: s.web.URL, APIKey: key, HTTPClient: inMemory})
}

// tenant returns a client of another project.
func (s *server) tenant() *ramet.Client {
	s.t.Helper()
	key, err := s.CreateKey(s.t.Context(), ramet.KeyOptions{Project: "tenant"})
	Must(s.t, err)
	return s.clientWith(key.Secret)
}

func (s *server) create(options ramet.CreateOptions) *ramet.Sandbox {
	s.t.Helper()
	made, err := s.Create(s.t.Context(), options)
	Must(s.t, err)
	return made
}

// http makes a request as curl -d would. Headers come in pairs.
func (s *server) http(method, path, body string, headers ...string) (*http.Response, string) {
	s.t.Helper()
	request, err := http.NewRequestWithContext(s.t.Context(), method, s.web.URL+"/api/v1"+path, strings.NewReader(body))
	Must(s.t, err)
	request.Close = true
	request.Header.Set("Authorization", "Bearer "+adminKey)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for ; len(headers) > 0; headers = headers[2:] {
		request.Header.Set(headers[0], headers[1])
	}
	response, err := s.web.Client().Do(request)
	Must(s.t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	Must(s.t, err)
	return response, string(answer)
}

func (s *server) httpJSON(status int, method, path, body string) map[string]any {
	s.t.Helper()
	response, text := s.http(method, path, body)
	if response.StatusCode != status {
		s.t.Fatalf("%s %s: %s %s", method, path, response.Status, text)
	}
	var answer map[string]any
	if text != "" {
		Must(s.t, json.Unmarshal([]byte(text), &answer))
	}
	return answer
}

// run returns the output of a line of the fake shell, which must succeed.
func run(t *testing.T, in *ramet.Sandbox, line string) string {
	t.Helper()
	result, err := in.Run(t.Context(), line)
	Must(t, err)
	if result.Outcome != ramet.Exited || result.ExitCode != 0 {
		t.Fatalf("%s: %+v", line, result)
	}
	return result.Stdout
}

// refused checks an error's class, and that its message names the cause.
func refused(t *testing.T, err error, code ramet.Code, cause string) {
	t.Helper()
	if !ramet.Is(err, code) || !strings.Contains(err.Error(), cause) {
		t.Fatalf("got %#v, want %s about %q", err, code, cause)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	deadline := time.Now().Add(time.Minute)
	for !holds() {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until: %s", what)
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// noBuilds is enough for a catalog in which no template is built.
type noBuilds struct{ template.Sandboxes }

func (noBuilds) SetPools([]sandbox.PoolRequest) {}
