package quick

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	. "ramet/internal/sandbox/sandboxtest"
	ramet "ramet/sdk/go"
)

// mcpCaller sends single messages over HTTP, as no client would.
type mcpCaller struct {
	s                           *server
	key, query, session, origin string
}

const mcpInitialize = `{"jsonrpc":"2.0","id":1,"method":"initialize",` +
	`"params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"test","version":"1"}}}`

// send returns the status and the body.
func (c *mcpCaller) send(method, message string) string {
	c.s.t.Helper()
	request, err := http.NewRequestWithContext(c.s.t.Context(), method, c.s.web.URL+"/mcp"+c.query, strings.NewReader(message))
	Must(c.s.t, err)
	request.Header = http.Header{
		"Authorization": {"Bearer " + c.key}, "Content-Type": {"application/json"}, "Accept": {"*/*"}, "Mcp-Session-Id": {c.session}, "Origin": {c.origin},
	}
	response, err := c.s.web.Client().Do(request)
	Must(c.s.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	Must(c.s.t, err)
	c.session = cmp.Or(c.session, response.Header.Get("Mcp-Session-Id"))
	return fmt.Sprintf("status %d: %s", response.StatusCode, body)
}

func (s *server) mcpSession(key string) *mcpCaller {
	s.t.Helper()
	c := &mcpCaller{s: s, key: key}
	Contains(s.t, c.send("POST", mcpInitialize), "status 200")
	Contains(s.t, c.send("POST", `{"jsonrpc":"2.0","method":"notifications/initialized"}`), "status 202")
	return c
}

func (c *mcpCaller) call(tool, arguments string) string {
	c.s.t.Helper()
	return c.send("POST", fmt.Sprintf(`{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":%q,"arguments":%s}}`, tool, arguments))
}

func TestMCPKeepsToKeys(t *testing.T) {
	serve(t, func(t *testing.T, s *server) {
		ctx, b := t.Context(), s.create(ramet.CreateOptions{})
		key := func(options ramet.KeyOptions) ramet.Key {
			made, err := s.CreateKey(ctx, options)
			Must(t, err)
			return made
		}
		for caller, answer := range map[*mcpCaller]string{
			{}: "status 401",
			{key: key(ramet.KeyOptions{Scope: ramet.ScopeRead}).Secret}: "status 403",
			{key: adminKey, origin: "http://elsewhere.test"}:            "status 403",
			{key: adminKey, origin: s.web.URL}:                          "status 200",
			{key: adminKey, query: "?size=1"}:                           "the URL takes sandbox",
			{key: adminKey, query: "?ttl=0s"}:                           "ttl: must be",
			{key: adminKey, query: "?sandbox=a&template=b"}:             "takes no template",
		} {
			caller.s = s
			Contains(t, caller.send("POST", mcpInitialize), answer)
		}

		tenant := key(ramet.KeyOptions{Project: "tenant", Scope: ramet.ScopeSandboxes})
		Must(t, s.SetQuota(ctx, "tenant", ramet.Quota{Use: ramet.Use{Sandboxes: 1}}))
		c := s.mcpSession(tenant.Secret)
		Contains(t, c.call("run_command", `{"command":"true"}`), "[exit code 0]")
		Contains(t, c.call("run_command", `{"command":"true","sandbox":"`+b.ID+`"}`), "there is no sandbox")
		Contains(t, c.call("fork_sandbox", `{}`), "quota")
		Contains(t, c.call("write_file", `{"path":"a","content":"`+strings.Repeat("a", 4<<20)+`"}`), "status 413")
		for _, other := range []string{adminKey, key(ramet.KeyOptions{Project: "tenant"}).Secret} {
			thief := &mcpCaller{s: s, key: other, session: c.session}
			for _, method := range []string{"POST", "GET", "DELETE"} {
				Contains(t, thief.send(method, `{"jsonrpc":"2.0","id":3,"method":"ping"}`), "status 404")
			}
		}
		_, audited := s.http("GET", "/audit?project=tenant", "")
		Contains(t, audited, `"actor":"`+tenant.ID+`","address":"192.0.2.1:`) // This is the caller in the network in memory.
		Contains(t, audited, `"operation":"createSandbox"`)
		Contains(t, c.send("DELETE", ""), "status 204")
		Contains(t, c.call("list_sandboxes", `{}`), "status 404")
		left, err := s.clientWith(tenant.Secret).List(ctx, ramet.Running)
		Must(t, err)
		Equal(t, len(left), 0)

		c = s.mcpSession(tenant.Secret)
		Must(t, s.RevokeKey(ctx, tenant.ID))
		Contains(t, c.call("list_sandboxes", `{}`), "status 401")

		c = s.mcpSession(b.AccessToken)
		Contains(t, c.call("run_command", `{"command":"hostname"}`), b.ID)
		Contains(t, c.call("fork_sandbox", `{}`), "this token opens only")
	})
}
