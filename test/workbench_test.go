//go:build workbench

package test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"ramet/internal/app/server"
	"ramet/internal/image/builtin"
	ramet "ramet/sdk/go"
)

const (
	sdkPython = "$TOOLS/../sdks/python/bin/python "
	sdkNode   = "env NODE_PATH=$TOOLS/../sdks/node/node_modules node "
)

func TestDesktop(t *testing.T) {
	must(t, onHostNetwork(func() error { return errorOf(builtin.Desktop.Image(context.Background(), showBuild)) }))
	s := startServer(t, func(o *server.Options) { o.Limits.MemoryMiB = 16384 })
	s.drive(nil, sdkPython+"$DATA/workbench/desktop.py")
	s.drive(nil, sdkNode+"$DATA/workbench/desktop.cjs", "env NODE_PATH=$TOOLS/workbench/node_modules node $DATA/workbench/e2b-desktop.cjs")

	tools := s.mcpSession(adminKey)
	b := s.box(ramet.CreateOptions{Template: "desktop"})
	call := func(tool, arguments string) string {
		return tools.call(tool, fmt.Sprintf(`{"sandbox":%q%s}`, b.sandbox.ID, arguments))
	}
	contains(t, call("take_screenshot", ""), `"mimeType":"image/png"`)
	b.start(ramet.Command{Line: "xfce4-terminal --maximize"})
	b.await("xdotool search --onlyvisible --class xfce4-terminal && pgrep -t pts/0 bash")
	contains(t, call("use_mouse", `,"action":"click","x":600,"y":400`), "done")
	contains(t, call("use_keyboard", `,"text":"echo -n 'é $(x)' >typed","keys":["enter"]`), "pressed")
	b.await(`[ "$(cat typed)" = 'é $(x)' ]`)
	contains(t, call("use_keyboard", `,"keys":["ctrl+nothing"]`), "there is no key 'nothing'")
	contains(t, call("use_mouse", `,"action":"drag","x":1,"y":1`), "to_x")
	contains(t, tools.call("take_screenshot", "{}"), "has no desktop")
	contains(t, tools.send("DELETE", ""), "status 204")
}

// serveAs plays some hosts of the real internet.
func (w *internet) serveAs(handler http.HandlerFunc, hosts ...string) {
	for _, host := range hosts {
		w.name(host, "A "+siteB)
		w.web.Handle(host+"/", handler)
	}
	w.more.Store(w.authority.issue(hosts...))
}

func TestLanguageServerExample(t *testing.T) {
	w := newInternet(t)
	w.serveAs(func(out http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, ".whl") {
			http.ServeFile(out, r, tools+"/workbench/wheels/"+path.Base(r.URL.Path))
			return
		}
		out.Header().Set("Content-Type", "text/html")
		for _, wheel := range glob(tools + "/workbench/wheels/*") {
			_, _ = fmt.Fprintf(out, "<a href='/%[1]s'>%[1]s</a>", filepath.Base(wheel))
		}
	}, "pypi.org")
	equal(t, startServer(t, w.options).script("/", packages+"/python/bin/python "+testdata+"/../../examples/language-server.py"), `["undefined name 'before'"] ['dump', 'dumps']
["undefined name 'in_the_fork'"] ['sqrt']
["undefined name 'after'"] ['getcwd', 'getcwdb']`)
}

// serveNPM has the packages that make has fetched.
func serveNPM(out http.ResponseWriter, r *http.Request) {
	name := strings.ReplaceAll(strings.TrimLeft(r.URL.Path, "/@"), "/", "-")
	if strings.HasSuffix(name, ".tgz") {
		http.ServeFile(out, r, tools+"/workbench/"+name)
		return
	}
	for _, packed := range glob(tools + "/workbench/" + name + "-[0-9]*.tgz") {
		var manifest map[string]any
		text, _ := exec.Command("tar", "xOf", packed, "--occurrence", "package/package.json").Output()
		if json.Unmarshal(text, &manifest) == nil {
			manifest["dist"] = map[string]string{"tarball": "https://registry.npmjs.org/" + filepath.Base(packed)}
			_ = json.NewEncoder(out).Encode(map[string]any{"name": manifest["name"], "dist-tags": map[string]any{"latest": manifest["version"]}, "versions": map[string]any{fmt.Sprint(manifest["version"]): manifest}})
			return
		}
	}
	http.NotFound(out, r)
}

var order = regexp.MustCompile(`(RUN|SAY): ([^"\\]*)|"tool_result"`)

// serveModel stands in for the model. It obeys the last "RUN: LINE" or "SAY: TEXT" in the conversation, and after a tool's result says "done".
func serveModel(out http.ResponseWriter, r *http.Request) {
	var asked struct{ Messages json.RawMessage }
	if r.Header.Get("X-Api-Key") != secretValue || json.NewDecoder(r.Body).Decode(&asked) != nil {
		http.Error(out, `{"type":"error","error":{"type":"authentication_error","message":"invalid x-api-key"}}`, http.StatusUnauthorized)
		return
	}
	block, delta, reason := `{"type":"text","text":""}`, `{"type":"text_delta","text":"done"}`, "end_turn"
	orders := order.FindAllStringSubmatch(string(asked.Messages), -1)
	if last := append([][]string{{"", "", ""}}, orders...)[len(orders)]; last[1] == "SAY" {
		delta = fmt.Sprintf(`{"type":"text_delta","text":%q}`, last[2])
	} else if last[1] == "RUN" {
		block, reason = fmt.Sprintf(`{"type":"tool_use","id":"toolu_%d","name":"Bash","input":{}}`, len(orders)), "tool_use"
		delta = fmt.Sprintf(`{"type":"input_json_delta","partial_json":%q}`, fmt.Sprintf(`{"command":%q}`, last[2]))
	}
	out.Header().Set("Content-Type", "text/event-stream")
	for _, event := range [][2]string{
		{"message_start", fmt.Sprintf(`,"message":{"id":"msg_%d","type":"message","role":"assistant","model":"stand-in","content":[],"usage":{"input_tokens":1,"output_tokens":1}}`, len(asked.Messages))},
		{"content_block_start", `,"index":0,"content_block":` + block}, {"content_block_delta", `,"index":0,"delta":` + delta}, {"content_block_stop", `,"index":0`},
		{"message_delta", `,"delta":{"stop_reason":"` + reason + `"},"usage":{"output_tokens":1}`}, {"message_stop", ""},
	} {
		_, _ = fmt.Fprintf(out, "event: %s\ndata: {\"type\":%[1]q%s}\n\n", event[0], event[1])
	}
}

func TestCodingAgent(t *testing.T) {
	w := newInternet(t)
	w.serveAs(func(out http.ResponseWriter, r *http.Request) {
		map[bool]http.HandlerFunc{false: serveNPM, true: serveModel}[r.Host == "api.anthropic.com"](out, r)
	}, "registry.npmjs.org", "api.anthropic.com")
	s := startServer(t, w.options, func(o *server.Options) { o.Limits.MemoryMiB = 8192 })
	s.script(testdata+"/../..", "ramet template build --memory-mib 2048 coding-agent examples/coding-agent && echo "+secretValue+" | ramet secret set ANTHROPIC_API_KEY --host api.anthropic.com --header x-api-key")
	s.drive([]string{"SECRET=" + secretValue}, sdkPython+"$DATA/workbench/agent.py", sdkNode+"$DATA/workbench/agent.cjs")
}
