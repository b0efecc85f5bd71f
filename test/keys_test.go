package test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	ramet "ramet/sdk/go"
)

func TestKeysHaveScopesAndExpire(t *testing.T) {
	s := startServerProcess(t)
	ctx := bounded(t)
	key := func(by *ramet.Client, options ramet.KeyOptions) ramet.Key {
		made, err := by.CreateKey(ctx, options)
		must(t, err)
		return made
	}
	brief, lasting := key(s.Client, ramet.KeyOptions{TTL: time.Second}), key(s.Client, ramet.KeyOptions{TTL: time.Hour, Admin: true})
	readKey, workKey := key(s.Client, ramet.KeyOptions{Scope: ramet.ScopeRead}), s.script("/", "ramet keys create --scope sandboxes --ttl 1h")
	s.kill()
	s.startProcess()

	equal(t, key(s.clientWith(lasting.Secret), ramet.KeyOptions{}).ExpiresAt, lasting.ExpiresAt)
	time.Sleep(time.Until(brief.ExpiresAt))
	refused(t, errorOf(s.clientWith(brief.Secret).List(ctx, ramet.Running)), ramet.Unauthenticated, "expired")
	refused(t, errorOf(s.CreateKey(ctx, ramet.KeyOptions{Admin: true, Scope: ramet.ScopeRead})), ramet.InvalidArgument, "scope")
	refused(t, errorOf(s.CreateKey(ctx, ramet.KeyOptions{Scope: "write"})), ramet.InvalidArgument, "scope")
	refused(t, errorOf(s.CreateKey(ctx, ramet.KeyOptions{TTL: -1})), ramet.InvalidArgument, "ttl_ms")

	reader, worker := s.clientWith(readKey.Secret), s.clientWith(workKey)
	made, err := worker.Create(ctx, ramet.CreateOptions{})
	must(t, err)
	must(t, errorOf(made.Run(ctx, "true")))
	for _, path := range []string{"/secrets/A", "/templates/a"} {
		response, body := s.http("DELETE", path, "", "Authorization", "Bearer "+workKey)
		equal(t, response.StatusCode, 403)
		contains(t, body, "scope")
	}
	seen := reader.Sandbox(made.ID)
	for _, err := range []error{
		errorOf(reader.Create(ctx, ramet.CreateOptions{})), errorOf(seen.Run(ctx, "true")), errorOf(seen.Files().Read(ctx, "/etc/hosts")), errorOf(seen.Steps(ctx)), seen.Delete(ctx),
	} {
		refused(t, err, ramet.PermissionDenied, "scope")
	}

	// Whatever a reader can get, none of it lets it in.
	content, err := os.ReadFile("../docs/openapi.json")
	must(t, err)
	var document struct{ Paths map[string]map[string]any }
	must(t, json.Unmarshal(content, &document))
	var answers string
	for path, methods := range document.Paths {
		if path, native := strings.CutPrefix(path, "/api/v1"); native && methods["get"] != nil && path != "/events/stream" { // That has no end, and says what /events does.
			path = regexp.MustCompile(`\{\w+\}`).ReplaceAllString(strings.ReplaceAll(path, "{id}", made.ID), "1")
			_, body := s.http("GET", path, "", "Authorization", "Bearer "+readKey.Secret)
			answers += body
		}
	}
	contains(t, answers, `"id":"`+made.ID)
	equal(t, []bool{made.AccessToken != "", strings.Contains(answers, `token"`)}, []bool{true, false})
}

func TestConfigAndEnvFiles(t *testing.T) {
	dir := t.TempDir()
	for name, content := range map[string]string{
		"ramet.toml": "\ufeffmax-disk-mib = 30000\r\nlisten = 'overridden'\r\n", "typo.toml": "pol = 1", ".env": "\ufeffA='$x y'\r\nB=file\r\n",
	} {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	s := startServerProcess(t, "--config", filepath.Join(dir, "ramet.toml"))
	refused(t, errorOf(s.Create(bounded(t), ramet.CreateOptions{DiskMiB: 30001})), ramet.InvalidArgument, "30000")
	equal(t, s.script(dir, `ramet run --env-file .env -e B=flag 'echo "$A $B"'; ramet exec $(ramet create --env-file .env) 'echo $B'`), "$x y flag\nfile")
	contains(t, s.script(dir, `! RAMET_CONFIG=typo.toml ramet serve --data data --listen 127.0.0.1:0`), `typo.toml: there is no setting "pol"`)
}
