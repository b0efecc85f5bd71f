package sandboxtest_test

import (
	"testing"

	"ramet/internal/backend/backendtest"
	"ramet/internal/sandbox"
	"ramet/internal/sandbox/sandboxtest"
)

func TestFakeBackend(t *testing.T) {
	fake := sandboxtest.NewBackend(new(sandboxtest.Faults))
	backendtest.Run(t, backendtest.Backend{
		Open:      func() (sandbox.Runtime, sandbox.SnapshotStore) { return fake, fake },
		Image:     "/images/base",
		Isolation: sandbox.GVisor,
	})
}
