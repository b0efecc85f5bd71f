package test

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"ramet/internal/app/server"
	ramet "ramet/sdk/go"
)

// http makes a request as curl -d would. Headers come in pairs.
func (s *testServer) http(method, path, body string, headers ...string) (*http.Response, string) {
	s.t.Helper()
	request, err := http.NewRequestWithContext(bounded(s.t), method, s.url+"/api/v1"+path, strings.NewReader(body))
	must(s.t, err)
	request.Close = true
	request.Header.Set("Authorization", "Bearer "+adminKey)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for ; len(headers) > 0; headers = headers[2:] {
		request.Header.Set(headers[0], headers[1])
	}
	response, err := http.DefaultClient.Do(request)
	must(s.t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	must(s.t, err)
	return response, string(answer)
}

func (s *testServer) httpJSON(status int, method, path, body string) (answer map[string]any) {
	s.t.Helper()
	response, text := s.http(method, path, body)
	if response.StatusCode != status {
		s.t.Fatalf("%s %s: %s %s", method, path, response.Status, text)
	}
	if text != "" {
		must(s.t, json.Unmarshal([]byte(text), &answer))
	}
	return answer
}

func TestPlainHTTP(t *testing.T) {
	s := startServer(t)
	created := s.httpJSON(201, "POST", "/sandboxes", "")
	id := created["id"].(string)
	equal(t, regexp.MustCompile(`^[a-z0-9]{24}$`).MatchString(id), true)
	equal(t, []any{created["state"], created["cpus"], created["memory_mib"], created["disk_mib"]}, []any{"running", 2.0, 1024.0, 20480.0})
	equal(t, s.httpJSON(200, "GET", "/sandboxes/"+id, ""), created)

	result := s.httpJSON(200, "POST", "/sandboxes/"+id+"/exec", `{"command": "cat; printf '\\377' >&2; exit 3", "stdin": "in", "timeout_ms": 600000}`)
	equal(t, []any{result["outcome"], result["exit_code"], result["stdout"], result["stderr"], result["truncated"]}, []any{"exited", 3.0, "in", "\uFFFD", false})
	result = s.httpJSON(200, "POST", "/sandboxes/"+id+"/exec", `{"command": "yes | head -c 20M"}`)
	equal(t, []any{len(result["stdout"].(string)), result["truncated"], result["exit_code"]}, []any{16 << 20, true, 0.0})

	equal(t, len(s.httpJSON(201, "POST", "/sandboxes/"+id+"/fork", "null")["sandboxes"].([]any)), 1)
	equal(t, len(s.httpJSON(201, "POST", "/sandboxes/"+id+"/fork", `{"count": 2.0, "ttl_ms": 6e5}`)["sandboxes"].([]any)), 2)
	s.httpJSON(400, "POST", "/sandboxes/"+id+"/fork", `{"step": 1e19}`)
	s.httpJSON(400, "POST", "/sandboxes/"+id+"/fork", "true")
	s.httpJSON(400, "PUT", "/sandboxes/"+id+"/network", "null") // Its body is not optional.
	equal(t, s.httpJSON(200, "PUT", "/sandboxes/"+id+"/files?path=a", "null")["size"], any(4.0))

	s.httpJSON(204, "DELETE", "/sandboxes/"+id, "")
	s.httpJSON(404, "GET", "/sandboxes/"+id, "")
	s.httpJSON(404, "DELETE", "/sandboxes/"+id, "")
	s.httpJSON(404, "POST", "/sandboxes/"+id+"/exec", `{"command": "true"}`)
}

func TestProjectsAreApart(t *testing.T) {
	s := startServerProcess(t)
	ctx := bounded(t)
	key, err := s.CreateKey(ctx, ramet.KeyOptions{Project: "other", Name: "note"})
	must(t, err)
	other := s.clientWith(key.Secret)
	ours, err := s.Create(ctx, ramet.CreateOptions{IdempotencyKey: "shared"})
	must(t, err)
	theirs, err := other.Create(ctx, ramet.CreateOptions{IdempotencyKey: "shared"})
	must(t, err)
	for client, foreign := range map[*ramet.Client]*ramet.Sandbox{other: ours, s.Client: theirs} {
		handle := client.Sandbox(foreign.ID)
		for _, err := range []error{
			errorOf(client.Get(ctx, foreign.ID)), errorOf(handle.Run(ctx, "true")), errorOf(handle.Files().Read(ctx, "/etc/hosts")),
			errorOf(handle.Processes(ctx)), errorOf(handle.SetTTL(ctx, patience)), handle.Delete(ctx),
		} {
			refused(t, err, ramet.NotFound, "there is no sandbox")
		}
		visible, err := client.List(ctx, ramet.AnyState)
		must(t, err)
		equal(t, len(visible) == 1 && visible[0].ID != foreign.ID, true)
	}
	refused(t, errorOf(other.CreateKey(ctx, ramet.KeyOptions{})), ramet.PermissionDenied, "admin")
	refused(t, other.RevokeKey(ctx, key.ID), ramet.PermissionDenied, "admin")

	s.kill()
	for _, name := range glob(s.dataDir + "/ramet.db*") {
		content, err := os.ReadFile(name)
		must(t, err)
		equal(t, bytes.Contains(content, []byte(key.Secret[4:])) || bytes.Contains(content, []byte(adminKey[4:])), false)
	}
	s.startProcess()
	must(t, theirs.Delete(ctx))
	must(t, s.RevokeKey(ctx, key.ID))
	refused(t, errorOf(other.List(ctx, ramet.Running)), ramet.Unauthenticated, "key")
}

func TestFirstStartMakesAKey(t *testing.T) {
	s := startServer(t, func(o *server.Options) { o.AdminKey = "" })
	name := server.KeyFile(s.dataDir)
	info, err := os.Stat(name)
	must(t, err)
	secret, _ := os.ReadFile(name)
	equal(t, []any{info.Mode().Perm(), regexp.MustCompile(`^e2b_[0-9a-f]{40}\n$`).Match(secret)}, []any{os.FileMode(0o600), true})
	refused(t, errorOf(s.Keys(bounded(t))), ramet.Unauthenticated, "key")
	s.Close()
	s.Client = s.clientWith(string(secret))
	must(t, errorOf(s.Keys(bounded(t))))
}

func TestManyAtOnceAreAllFresh(t *testing.T) {
	s := startServer(t, func(o *server.Options) { o.PoolSize = 4 })
	results := make(chan error)
	const count = 24
	for range count {
		go func() { results <- cycle(bounded(t), s.Client) }()
	}
	for range count {
		must(t, <-results)
	}
	var paged []string
	for after := ""; ; {
		page := s.httpJSON(200, "GET", "/sandboxes?state=ended&limit=5&after="+after, "")
		for _, sandbox := range page["sandboxes"].([]any) {
			paged = append(paged, sandbox.(map[string]any)["id"].(string))
		}
		if after, _ = page["next"].(string); after == "" {
			break
		}
	}
	equal(t, len(paged), count)
}
