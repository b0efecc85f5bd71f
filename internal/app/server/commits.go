package server

import (
	"context"

	"ramet/internal/sandbox"
)

func (b buildSandboxes) OpenSaved(ctx context.Context, project string, ref sandbox.Ref) (sandbox.SavedFiles, error) {
	return b.Snapshots.OpenSaved(ctx, project, ref)
}

func (b buildSandboxes) GatewayCertificates() string {
	// The sandbox may have had secrets before, whatever it has now.
	return b.gateway.Certificates(sandbox.Network{Secrets: []string{"any"}})
}
