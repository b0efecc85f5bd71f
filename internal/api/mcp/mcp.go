// Package mcp gives a model sandboxes through the Model Context Protocol, over stdio and streamable HTTP.
//
// Its tools go through the Go SDK, so keys, quotas and the audit log hold as for any other client.
package mcp

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	protocol "github.com/modelcontextprotocol/go-sdk/mcp"

	ramet "ramet/sdk/go"

	"ramet/internal/project/fairshare"
)

// DefaultTTL gets a conversation over a dropped connection, or a laptop's nap.
const DefaultTTL = 30 * time.Minute

const (
	// longestTTL is the server's limit for a lease, and for a fork's life.
	longestTTL = 30 * 24 * time.Hour
	maxCalls   = 32
	// stdioBufferBytes bounds what the calls of a process of its own hold in memory.
	stdioBufferBytes = 256 << 20
)

const instructions = `These tools work in sandboxes: isolated Linux machines, apart from the user's own files.
Leave out "sandbox" to use the default one, which is made on first use and keeps its files, processes and variables between calls.
To try something risky, or several ways at once: fork_sandbox, work in each fork by passing its id as "sandbox", compare with diff_files, and keep the best with promote_fork.
To undo a mistake: list_steps, then rewind_sandbox.
Sandboxes that were made here are deleted when the client disconnects.`

// Options say which sandbox a tool uses if it names none.
type Options struct {
	// Sandbox names a sandbox that exists, and is left as it is at the end. Without it, Create describes one to make.
	Sandbox string
	Create  ramet.CreateOptions
	// TTL is how long what was made outlives a client that vanishes.
	TTL time.Duration
}

func (o Options) check() error {
	if o.TTL < time.Second || o.TTL > longestTTL {
		return fmt.Errorf("ttl: must be from 1s to %.0fh", longestTTL.Hours())
	}
	if o.Create.Template != "" && o.Create.Image != "" {
		return errors.New("give a template or an image, not both")
	}
	if o.Sandbox != "" && (o.Create.Template != "" || o.Create.Image != "") {
		return errors.New("a sandbox that exists takes no template or image")
	}
	return nil
}

// ServeStdio talks to one client until that leaves or ctx ends, and then deletes the sandboxes that it has made.
func ServeStdio(ctx context.Context, client *ramet.Client, options Options) error {
	if err := options.check(); err != nil {
		return err
	}
	w := newWorkspace(ctx, client, options, fairshare.NewBuffers(stdioBufferBytes).Of(""))
	err := newServer(w, nil).Run(ctx, &protocol.StdioTransport{})
	if ctx.Err() != nil {
		err = nil
	}
	return errors.Join(err, w.close(context.WithoutCancel(ctx)))
}

var schemas = protocol.NewSchemaCache()

func newServer(w *workspace, sessionID func() string) *protocol.Server {
	server := protocol.NewServer(&protocol.Implementation{Name: "ramet", Title: "Ramet", Version: "1"}, &protocol.ServerOptions{
		Instructions: instructions, SchemaCache: schemas, GetSessionID: sessionID,
		Capabilities: &protocol.ServerCapabilities{Tools: &protocol.ToolCapabilities{}},
	})
	t := toolbox{server: server, workspace: w}
	t.addRunning()
	t.addFiles()
	t.addBranches()
	t.addDiff()
	t.addPorts()
	t.addDesktop()
	return server
}

// toolbox is a server, and the workspace on which its tools act.
type toolbox struct {
	server *protocol.Server
	*workspace
}

// What a tool does to its surroundings, by which a client decides whether to ask its user.
var (
	looks    = protocol.ToolAnnotations{ReadOnlyHint: true, OpenWorldHint: new(false)}
	adds     = protocol.ToolAnnotations{DestructiveHint: new(false), OpenWorldHint: new(false)}
	replaces = protocol.ToolAnnotations{DestructiveHint: new(true), OpenWorldHint: new(false)}
	executes = protocol.ToolAnnotations{DestructiveHint: new(true), OpenWorldHint: new(true)}
)

// inSandbox is the argument that most tools share.
type inSandbox struct {
	Sandbox string `json:"sandbox,omitempty" jsonschema:"The id or name of one of this client's sandboxes, such as a fork. Leave it out for the default sandbox."`
}

func (in inSandbox) named() string { return in.Sandbox }

// answer is what a tool has to say. The text goes as one block, since some clients show only the first of an error.
type answer struct {
	text   strings.Builder
	images []protocol.Content
	failed bool
	// memory is the call's part of its project's buffers.
	memory *fairshare.Hold
}

// line adds text that begins on a line of its own.
func (a *answer) line(format string, args ...any) {
	if a.text.Len() > 0 && !strings.HasSuffix(a.text.String(), "\n") {
		a.text.WriteByte('\n')
	}
	fmt.Fprintf(&a.text, format, args...)
}

// note adds words of Ramet's own, set apart from what a sandbox has written.
func (a *answer) note(format string, args ...any) { a.line("["+format+"]", args...) }

func addTool[In any](t toolbox, name, title string, effect protocol.ToolAnnotations, description string, handle func(context.Context, In, *answer) error) {
	effect.Title = title
	tool := &protocol.Tool{Name: name, Title: title, Description: description, Annotations: &effect}
	protocol.AddTool(t.server, tool, func(ctx context.Context, _ *protocol.CallToolRequest, in In) (*protocol.CallToolResult, any, error) {
		if !t.calls.TryAcquire(1) {
			return nil, nil, fmt.Errorf("%d calls are in progress, which is the limit; wait for one to end", maxCalls)
		}
		defer t.calls.Release(1)
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		stopWatching := context.AfterFunc(t.life, cancel)
		defer stopWatching()
		a := answer{memory: t.buffers.Hold()}
		defer a.memory.Release()
		if err := handle(ctx, in, &a); err != nil {
			a.line("%s", explain(err))
			a.failed = true
		}
		content := append([]protocol.Content{&protocol.TextContent{Text: a.text.String()}}, a.images...)
		return &protocol.CallToolResult{Content: content, IsError: a.failed}, nil, nil
	})
}

// addSandboxTool is addTool for a tool that works in the sandbox that it names, or in the default one.
func addSandboxTool[In interface{ named() string }](t toolbox, name, title string, effect protocol.ToolAnnotations, description string,
	handle func(context.Context, *ramet.Sandbox, In, *answer) error) {
	addTool(t, name, title, effect, description, func(ctx context.Context, in In, a *answer) error {
		if in.named() == "" {
			return t.inDefault(ctx, a, func(sandbox *ramet.Sandbox) error { return handle(ctx, sandbox, in, a) })
		}
		sandbox, err := t.sandboxNamed(ctx, in.named())
		if err != nil {
			return err
		}
		return handle(ctx, sandbox, in, a)
	})
}

// explain adds what the user can do, since the model is the only one to see an error.
func explain(err error) string {
	if _, unreachable := errors.AsType[*ramet.ConnectionError](err); unreachable {
		return err.Error() + "\nThe user can start a Ramet server with `sudo ramet serve`, or set RAMET_URL to one in this MCP server's settings."
	}
	if ramet.Is(err, ramet.Unauthenticated) {
		return err.Error() + "\nThe user must set RAMET_API_KEY to a valid key in this MCP server's settings."
	}
	if ramet.Is(err, ramet.StateLost) {
		return err.Error() + "\nCall resume_sandbox to do so, or rewind_sandbox if list_steps has a later step."
	}
	return err.Error()
}
