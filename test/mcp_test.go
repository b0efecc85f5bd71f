package test

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"ramet/internal/app/server"
	ramet "ramet/sdk/go"
)

func TestMCPWithTheOfficialClient(t *testing.T) {
	buildInterpreter(t)
	s := startServer(t, func(o *server.Options) { o.Limits.MemoryMiB = 8192 })
	s.drive(nil, "$TOOLS/sdks/bin/python $DATA/mcp/client.py stdio", "$TOOLS/sdks/bin/python $DATA/mcp/client.py http")
	groups, err := s.ListGroups(bounded(t))
	must(t, err)
	equal(t, len(groups), 0)
}

// mcpCaller sends single messages over HTTP, as no client would.
type mcpCaller struct {
	s                           *testServer
	key, query, session, origin string
}

const mcpInitialize = `{"jsonrpc":"2.0","id":1,"method":"initialize",` +
	`"params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"test","version":"1"}}}`

// send returns the status and the body.
func (c *mcpCaller) send(method, message string) string {
	c.s.t.Helper()
	request, err := http.NewRequestWithContext(bounded(c.s.t), method, c.s.url+"/mcp"+c.query, strings.NewReader(message))
	must(c.s.t, err)
	request.Header = http.Header{
		"Authorization": {"Bearer " + c.key}, "Content-Type": {"application/json"}, "Accept": {"*/*"}, "Mcp-Session-Id": {c.session}, "Origin": {c.origin},
	}
	response, err := c.s.Config().HTTPClient.Do(request)
	must(c.s.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(c.s.t, err)
	c.session = cmp.Or(c.session, response.Header.Get("Mcp-Session-Id"))
	return fmt.Sprintf("status %d: %s", response.StatusCode, body)
}

func (s *testServer) mcpSession(key string) *mcpCaller {
	s.t.Helper()
	c := &mcpCaller{s: s, key: key}
	contains(s.t, c.send("POST", mcpInitialize), "status 200")
	contains(s.t, c.send("POST", `{"jsonrpc":"2.0","method":"notifications/initialized"}`), "status 202")
	return c
}

func (c *mcpCaller) call(tool, arguments string) string {
	c.s.t.Helper()
	return c.send("POST", fmt.Sprintf(`{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":%q,"arguments":%s}}`, tool, arguments))
}

func TestMCPBoundsSessionsAndRates(t *testing.T) {
	s := startServer(t)
	ctx := bounded(t)
	key, err := s.CreateKey(ctx, ramet.KeyOptions{Project: "tenant"})
	must(t, err)
	contains(t, (&mcpCaller{s: s, key: key.Secret}).send("POST", "{"), "status 400") // It must not keep its place.
	var last *mcpCaller
	for range scaled(10, 1000) { // Under the race detector, all take a minute.
		last = s.mcpSession(key.Secret)
	}
	if soaking {
		contains(t, (&mcpCaller{s: s, key: key.Secret}).send("POST", mcpInitialize), "at most 1000 MCP sessions")
	}
	s.mcpSession(adminKey)
	contains(t, last.send("DELETE", ""), "status 204")
	last = s.mcpSession(key.Secret)

	must(t, s.SetQuota(ctx, "tenant", ramet.Quota{RequestsPerSecond: 2}))
	eventually(t, "a new session is refused for the rate", func() bool {
		return strings.Contains((&mcpCaller{s: s, key: key.Secret}).send("POST", mcpInitialize), "rate_limited")
	})
	contains(t, last.call("delete_sandbox", `{"sandbox":"none"}`), "there is no sandbox") // It has waited.
}

func TestMCPCommandExplainsItself(t *testing.T) {
	s := startServer(t)
	talk := `ask() {
		coproc ramet mcp "$@"
		echo '` + mcpInitialize + `' >&"${COPROC[1]}"; read -r <&"${COPROC[0]}"
		echo '{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"run_command","arguments":{"command":"echo $A; exit 7"}}}' >&"${COPROC[1]}"
		read -r <&"${COPROC[0]}"; echo "$REPLY"; kill "$COPROC_PID"; wait
	}; `
	contains(t, s.script("/", talk+"ask -e A=given"), `given\n[exit code 7]`)
	running, err := s.List(bounded(t), ramet.Running)
	must(t, err)
	equal(t, len(running), 0)
	contains(t, s.script("/", talk+"ask --template missing"), "the default sandbox could not be made")
	contains(t, s.script("/", talk+"RAMET_API_KEY=wrong ask"), "must set RAMET_API_KEY")
	contains(t, s.script("/", talk+"ask --url http://127.0.0.1:1"), "sudo ramet serve")
	contains(t, s.script("/", "! ramet mcp --sandbox a --no-network"), "no-network")
}
