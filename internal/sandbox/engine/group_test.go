package engine_test

import (
	"testing"
	"time"

	"ramet/internal/sandbox"
	. "ramet/internal/sandbox/sandboxtest"
	"ramet/internal/sys/errdefs"
)

func createGroup(t *testing.T, n *Node, lease time.Duration) sandbox.Group {
	t.Helper()
	group, err := n.Groups.Create(t.Context(), Project, lease)
	Must(t, err)
	return group
}

func TestAGroupTakesAllItsSandboxesWithIt(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		group := createGroup(t, n, 0)
		outsider := n.Create(sandbox.CreateRequest{})
		member := n.Create(sandbox.CreateRequest{Group: group.ID, Persistent: true})
		child := n.Pause(n.Fork(member.ID).ID)
		n.Delete(n.Fork(member.ID).ID)

		outlives(t, n, member.ID, sandbox.DefaultLease)

		hasEnded(t, n, member.ID, sandbox.Deleted)
		hasEnded(t, n, child.ID, sandbox.Deleted)
		isRunning(t, n, outsider.ID)
		Refused(t, ErrorOf(n.Groups.Get(Project, group.ID)), errdefs.NotFound, "lease may have run out")
		Refused(t, ErrorOf(n.Groups.Renew(Project, group.ID)), errdefs.NotFound, group.ID)
		Refused(t, tryCreate(t, n, sandbox.CreateRequest{Group: group.ID}), errdefs.NotFound, group.ID)
	})
}

func TestARenewalOrARestartBeginsALeaseAnew(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		group := createGroup(t, n, 10*time.Second)
		member := n.Create(sandbox.CreateRequest{Group: group.ID})

		n.Sleep(8 * time.Second)
		renewed, err := n.Groups.Renew(Project, group.ID)
		Must(t, err)
		Equal(t, time.Until(renewed.Deadline), 10*time.Second)
		n.Sleep(8 * time.Second)
		isRunning(t, n, member.ID)

		n.Stop()
		n.Sleep(time.Minute)
		n.Start()
		outlives(t, n, member.ID, 10*time.Second)
	})
}

func TestGroupsBelongToTheirProject(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		first := createGroup(t, n, time.Hour)
		n.Sleep(time.Second)
		second := createGroup(t, n, time.Hour)

		Equal(t, n.Groups.List(Project), []sandbox.Group{first, second})
		Equal(t, n.Groups.List("other"), nil)
		Refused(t, n.Groups.Delete("other", first.ID), errdefs.NotFound, first.ID)
		Refused(t, ErrorOf(n.Lifecycle.Create(t.Context(), "other", sandbox.CreateRequest{Group: first.ID})), errdefs.NotFound, first.ID)
		Refused(t, ErrorOf(n.Groups.Create(t.Context(), Project, -time.Second)), errdefs.Invalid, "lease_ms")

		Must(t, n.Groups.Delete(Project, first.ID))
		found, err := n.Groups.Get(Project, second.ID)
		Must(t, err)
		Equal(t, n.Groups.List(Project), []sandbox.Group{found})
	})
}

func TestASandboxThatJoinsAsItsGroupEndsIsDeleted(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		group := createGroup(t, n, time.Hour)
		gate := n.Faults.Block("Store.InsertSandboxes")
		create := beginCreate(t, n, Project, sandbox.CreateRequest{Group: group.ID})

		Must(t, n.Groups.Delete(Project, group.ID))
		gate.Open()

		Refused(t, ErrorOf(create.wait()), errdefs.NotFound, group.ID)
		Equal(t, n.Records(), nil)
	})
}

func TestAGroupStaysWhileTheDatabaseIsAway(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		group := createGroup(t, n, 10*time.Second)
		member := n.Create(sandbox.CreateRequest{Group: group.ID})
		repair := n.Faults.Fail("Store.PutGroup", errdefs.New(errdefs.Unavailable, "the database is away"))

		Refused(t, n.Groups.Delete(Project, group.ID), errdefs.Unavailable, "away")
		Refused(t, ErrorOf(n.Groups.Create(t.Context(), Project, 0)), errdefs.Unavailable, "away")
		n.Sleep(10 * time.Second)

		repair()
		outlives(t, n, member.ID, 10*time.Second)
	})
}

func TestTheNextServerFinishesTheDeletionOfAGroup(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		group := createGroup(t, n, time.Hour)
		member := n.Pause(n.Create(sandbox.CreateRequest{Group: group.ID}).ID)
		repair := n.Faults.Fail("Store.CommitSandboxes", ErrInjected)
		Refused(t, n.Groups.Delete(Project, group.ID), errdefs.Internal, "injected")
		repair()

		n.Restart()

		hasEnded(t, n, member.ID, sandbox.Deleted)
		Equal(t, n.Groups.List(Project), nil)
	})
}
