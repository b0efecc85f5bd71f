package mcp

import (
	"context"
	"time"

	ramet "ramet/sdk/go"
)

type portInput struct {
	Port int `json:"port" jsonschema:"The port on which the server in the sandbox listens."`
	inSandbox
}

func (t toolbox) addPorts() {
	addSandboxTool(t, "get_port_url", "Get a port's URL", adds,
		"Get a link with which the user can open an HTTP server of a sandbox in a browser. Whoever has the link gets in, for an hour. "+
			"It is for use outside: within the sandbox, use localhost.", portURL)
}

func portURL(ctx context.Context, sandbox *ramet.Sandbox, in portInput, a *answer) error {
	link, err := sandbox.Link(ctx, in.Port, time.Hour)
	if err != nil {
		return err
	}
	a.line("%s", link.URL)
	a.note("Keep its query, which works with any path, until %s.", link.ExpiresAt.Format(time.RFC3339))
	return nil
}
