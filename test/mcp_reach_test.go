package test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	ramet "ramet/sdk/go"
)

const outOfReach = "that this client may use"

func TestMCPKeepsAModelToItsOwnSandboxes(t *testing.T) {
	s := startServer(t)
	work := s.box(ramet.CreateOptions{Name: "work", History: &ramet.History{}})
	given := work.fork(1)[0]
	work.run("echo private >notes")
	forkOfGiven := given.fork(1)[0]

	c := &mcpCaller{s: s, key: adminKey, query: "?sandbox=" + given.sandbox.ID}
	contains(t, c.send("POST", mcpInitialize), "status 200")
	other := s.mcpSession(adminKey)
	othersOwn := regexp.MustCompile(`Made a new sandbox, (\w+),`).FindStringSubmatch(other.call("run_command", `{"command":"true"}`))[1]

	arguments := map[string]string{
		"run_command": `"command":"rm notes",`, "run_code": `"code":"1",`, "read_file": `"path":"notes",`, "write_file": `"path":"notes","content":"",`,
		"edit_file": `"path":"notes","old_text":"p","new_text":"",`, "fork_sandbox": "", "diff_files": "", "promote_fork": "", "list_steps": "",
		"rewind_sandbox": `"step":0,`, "resume_sandbox": "", "delete_sandbox": "", "get_port_url": `"port":80,`, "take_screenshot": "",
		"use_mouse": `"action":"move","x":1,"y":1,`, "use_keyboard": `"text":"a",`,
	}
	listed := c.send("POST", `{"jsonrpc":"2.0","id":3,"method":"tools/list"}`)
	equal(t, strings.Count(listed, `"inputSchema"`), len(arguments)+1) // All but list_sandboxes name a sandbox.
	for _, name := range []string{"work", work.sandbox.ID, othersOwn, "missing"} {
		for tool, own := range arguments {
			contains(t, c.call(tool, fmt.Sprintf(`{%s"sandbox":%q}`, own, name)), outOfReach)
		}
		contains(t, c.call("diff_files", fmt.Sprintf(`{"from_sandbox":%q}`, name)), outOfReach)
		contains(t, c.call("promote_fork", fmt.Sprintf(`{"sandbox":%q,"into":%q}`, forkOfGiven.sandbox.ID, name)), outOfReach)
	}
	contains(t, c.call("promote_fork", fmt.Sprintf(`{"sandbox":%q}`, given.sandbox.ID)), outOfReach)
	contains(t, c.call("diff_files", `{"paths":["/home"]}`), "from the template to "+given.sandbox.ID+": 0")
	contains(t, c.call("promote_fork", fmt.Sprintf(`{"sandbox":%q}`, forkOfGiven.sandbox.ID)), "(the default sandbox) now has")
	contains(t, other.call("delete_sandbox", `{"sandbox":"work"}`), outOfReach)
	contains(t, other.send("DELETE", ""), "status 204")

	overStdio := `coproc ramet mcp
		echo '` + mcpInitialize + `' >&"${COPROC[1]}"; read -r <&"${COPROC[0]}"
		echo '{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"delete_sandbox","arguments":{"sandbox":"work"}}}' >&"${COPROC[1]}"
		read -r <&"${COPROC[0]}"; echo "$REPLY"; kill "$COPROC_PID"; wait`
	contains(t, s.script("/", overStdio), outOfReach)
	equal(t, work.run("cat notes"), "private")

	// A name that passes to another sandbox does not take the model along.
	byName := &mcpCaller{s: s, key: adminKey, query: "?sandbox=work"}
	contains(t, byName.send("POST", mcpInitialize), "status 200")
	contains(t, byName.call("read_file", `{"path":"notes","sandbox":"work"}`), "private")
	work.remove()
	s.box(ramet.CreateOptions{Name: "work"})
	contains(t, byName.call("run_command", `{"command":"true"}`), `"isError":true`)
	contains(t, byName.call("run_command", `{"command":"true","sandbox":"work"}`), `"isError":true`)
}
