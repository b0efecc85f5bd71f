package engine_test

import (
	"testing"

	"ramet/internal/sandbox"
	. "ramet/internal/sandbox/sandboxtest"
	"ramet/internal/sys/errdefs"
)

const bindSecrets = "Gateway.BindSecrets"

var firstUse = sandbox.CreateRequest{Network: sandbox.Network{BindsSecrets: true}}

func TestOnlyTheNodeThatMakesASandboxBindsItsSecrets(t *testing.T) {
	RunFleet(t, func(t *testing.T, f *Fleet) {
		f.A.Create(sandbox.CreateRequest{})

		runsOn(t, f.B, f.A.Create(firstUse).ID)
		Refused(t, tryCreate(t, f.A, firstUse), errdefs.Unavailable, "no node had room")

		Equal(t, []int{f.A.Faults.Count(bindSecrets), f.B.Faults.Count(bindSecrets)}, []int{0, 1})
	}, withMaxSandboxes(1))
}

func TestACreateThatCannotBindItsSecretsLeavesNoSandbox(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		repair := n.Faults.Fail(bindSecrets, errdefs.New(errdefs.PermissionDenied, "bound meanwhile"))
		defer repair()

		Refused(t, tryCreate(t, n, firstUse), errdefs.PermissionDenied, "bound meanwhile")

		for _, record := range n.Records() {
			Equal(t, record.State, sandbox.Ended)
		}
	})
}
