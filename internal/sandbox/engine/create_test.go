package engine_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"ramet/internal/guest"
	"ramet/internal/sandbox"
	. "ramet/internal/sandbox/sandboxtest"
	"ramet/internal/sandbox/snapshots"
	"ramet/internal/sys/errdefs"
)

func TestCreateFillsInTheDefaults(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := n.Create(sandbox.CreateRequest{})

		Equal(t, box.Resources, sandbox.Resources{Isolation: sandbox.GVisor, CPUs: 2, MemoryMiB: 1024, DiskMiB: 20 << 10, MaxProcesses: 1024})
		Equal(t, box.Template, sandbox.BaseTemplate)
		Equal(t, time.Until(box.Deadline), sandbox.DefaultTTL)
		Equal(t, n.Record(box.ID), box)
		Equal(t, n.Shell(box.ID, "hostname"), box.ID+"\n")
		Equal(t, n.Machine(box.ID).Status().Setup.User, sandbox.DefaultUser)
	})
}

func TestCreateNamesTheFieldThatItRefuses(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		for field, request := range map[string]sandbox.CreateRequest{
			"isolation":         {Resources: sandbox.Resources{Isolation: "container"}},
			"cpus":              {Resources: sandbox.Resources{CPUs: sandbox.MaxCPUs + 1}},
			"memory_mib":        {Resources: sandbox.Resources{MemoryMiB: 1 << 20}},
			"disk_mib":          {Resources: sandbox.Resources{DiskMiB: 1}},
			"max_processes":     {Resources: sandbox.Resources{MaxProcesses: 1}},
			"gpus":              {Resources: sandbox.Resources{GPUs: 1}},
			"image":             {Source: sandbox.Source{Template: "base", Image: "debian"}},
			"ttl_ms":            {TTL: sandbox.MaxTTL + time.Second},
			"idle.action":       {Idle: sandbox.Idle{Delete: true}},
			"idle.after_ms":     {Idle: sandbox.Idle{After: time.Millisecond}},
			"labels":            {Labels: map[string]string{"a=b": ""}},
			"name":              {Name: "-dash"},
			"env":               {Env: map[string]string{"A": "\x00"}},
			"files_only":        {FilesOnly: true},
			"snapshot":          {Snapshot: "any", Source: sandbox.Source{Template: "base"}},
			"history.max_steps": {History: &sandbox.Retention{Steps: sandbox.MaxSteps + 1}},
			"network.link":      {Network: sandbox.Network{Link: "no spaces"}},
			"mounts":            {Mounts: []sandbox.Mount{{Volume: "v", Path: "/proc/v"}}},
		} {
			err := tryCreate(t, n, request)
			Refused(t, err, errdefs.Invalid, field)
			Equal(t, errdefs.From(err).Field, field)
		}
		Refused(t, tryCreate(t, n, sandbox.CreateRequest{Source: sandbox.Source{Template: "none"}}), errdefs.NotFound, "none")
		Equal(t, n.Records(), nil)
	})
}

func TestCreateTakesWhatItsTemplateSays(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		n.Catalog.Add("large", sandbox.TemplateSpec{
			Image:     "/images/large",
			Defaults:  guest.Defaults{User: "app"},
			Resources: sandbox.Resources{CPUs: 4, MemoryMiB: 2048},
			Egress:    sandbox.Egress{Disabled: true},
		})

		box := n.Create(sandbox.CreateRequest{Source: sandbox.Source{Template: "large"}, Resources: sandbox.Resources{CPUs: 1}})

		Equal(t, []int{box.CPUs, box.MemoryMiB}, []int{1, 2048})
		Equal(t, box.Network.Disabled, true)
		Equal(t, n.Machine(box.ID).Status().Setup.User, "app")
	})
}

func TestANameIsUniqueUntilItsSandboxEnds(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		first := n.Create(sandbox.CreateRequest{Name: "web"})
		Refused(t, tryCreate(t, n, sandbox.CreateRequest{Name: "web"}), errdefs.Conflict, "name")
		Equal(t, n.Shell("web", "hostname"), first.ID+"\n")

		n.Delete("web")

		second := n.Create(sandbox.CreateRequest{Name: "web"})
		Equal(t, n.Shell("web", "hostname"), second.ID+"\n")
	})
}

func TestAProjectSeesOnlyItsOwnSandboxes(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		ctx := t.Context()
		running := n.Create(sandbox.CreateRequest{})
		paused := n.Pause(n.Create(sandbox.CreateRequest{}).ID)

		for _, id := range []string{running.ID, paused.ID} {
			Refused(t, ErrorOf(n.Sandboxes.Get(ctx, "other", id)), errdefs.NotFound, id)
			Refused(t, ErrorOf(n.Sessions.Open(ctx, "other", id)), errdefs.NotFound, id)
			Refused(t, ErrorOf(n.Branches.Fork(ctx, "other", sandbox.ForkRequest{ParentID: id, Count: 1})), errdefs.NotFound, id)
			Refused(t, n.Lifecycle.Delete(ctx, "other", id), errdefs.NotFound, id)

			found, err := n.Sandboxes.Find(ctx, id)
			Must(t, err)
			Equal(t, found.Project, Project)
		}
		listed, err := n.Sandboxes.List(ctx, sandbox.Query{Project: "other"})
		Must(t, err)
		Equal(t, listed, nil)
	})
}

func TestARepeatedCreateReturnsTheFirstSandbox(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		request := sandbox.CreateRequest{IdempotencyKey: "key"}
		gate := n.Faults.Block("Store.InsertSandboxes")
		first := beginCreate(t, n, Project, request)
		second := beginCreate(t, n, Project, request)
		gate.Open()

		box, err := first.wait()
		Must(t, err)
		again, err := second.wait()
		Must(t, err)
		Equal(t, again.ID, box.ID)

		n.Restart()
		Equal(t, n.Create(request).ID, box.ID)
		request.Name = "another"
		Refused(t, tryCreate(t, n, request), errdefs.Conflict, "different request")
		Equal(t, len(n.Records()), 1)
	})
}

func TestAnAttemptCanBeWithdrawnUntilItIsRepeated(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		attempt := func(key string) sandbox.Record {
			return n.Create(sandbox.CreateRequest{IdempotencyKey: key, Attempt: sandbox.Attempt{ID: "first"}})
		}
		withdraw := func(key string) bool {
			withdrawn, err := n.Lifecycle.Withdraw(t.Context(), Project, key, "first")
			Must(t, err)
			return withdrawn
		}

		abandoned := attempt("a")
		Equal(t, withdraw("a"), true)
		hasEnded(t, n, abandoned.ID, sandbox.Deleted)

		taken := attempt("b")
		Equal(t, n.Create(sandbox.CreateRequest{IdempotencyKey: "b"}).ID, taken.ID)
		Equal(t, withdraw("b"), false)
		Equal(t, withdraw("unknown"), false)
		isRunning(t, n, taken.ID)
	})
}

func TestACreateThatIsGivenUpLeavesNothing(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		ctx, cancel := context.WithCancel(t.Context())
		gate := n.Faults.Block("Agent.Identify")
		create := begin(func() (sandbox.Record, error) { return n.Lifecycle.Create(ctx, Project, sandbox.CreateRequest{}) })

		cancel()

		Refused(t, ErrorOf(create.wait()), errdefs.From(context.Canceled).Code, "canceled")
		gate.Open()
		Equal(t, n.Records(), nil)
	})
}

func TestProgramsWaitUntilTheirSandboxIsRecorded(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		gate := n.Faults.Block("Store.InsertSandboxes")
		create := beginCreate(t, n, Project, sandbox.CreateRequest{})

		Equal(t, n.Backend.Machines()[0].Status().Stopped, true)
		Equal(t, n.Gateway.Attached(), nil)

		gate.Open()
		Must(t, ErrorOf(create.wait()))
	})
}

func TestDeleteStopsTheCodeAndForgetsTheSecrets(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := n.Create(sandbox.CreateRequest{Env: map[string]string{"PASSWORD": "secret"}})
		machine := n.Machine(box.ID)
		command := begin(func() (string, error) { return n.TryShell(box.ID, "sleep 60") })

		n.Delete(box.ID)

		Equal(t, machine.Status().Dead, true)
		Equal(t, exitOf(t, ErrorOf(command.wait())).Outcome, guest.SandboxLost)
		hasEnded(t, n, box.ID, sandbox.Deleted)
		Equal(t, n.Record(box.ID).Env, nil)
		Equal(t, n.Record(box.ID).Token, "")
		Refused(t, ErrorOf(n.Sandboxes.Get(t.Context(), Project, box.ID)), errdefs.NotFound, "was deleted")
		Refused(t, ErrorOf(n.Sandboxes.Find(t.Context(), box.ID)), errdefs.NotFound, box.ID)
		Refused(t, n.Lifecycle.Delete(t.Context(), Project, box.ID), errdefs.NotFound, "was deleted")
	})
}

func TestListSelectsByLabelsAndState(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		n.Create(sandbox.CreateRequest{Name: "a", Labels: map[string]string{"team": "red"}})
		n.Create(sandbox.CreateRequest{Name: "b", Labels: map[string]string{"team": "blue"}})
		n.Create(sandbox.CreateRequest{Name: "c", Labels: map[string]string{"team": "red"}})
		n.Pause("a")
		names := func(query sandbox.Query) string {
			query.Project = Project
			records, err := n.Sandboxes.List(t.Context(), query)
			Must(t, err)
			var found []string
			for _, record := range records {
				found = append(found, record.Name)
			}
			return strings.Join(found, " ")
		}

		Equal(t, names(sandbox.Query{}), "c b a")
		Equal(t, names(sandbox.Query{Labels: map[string]string{"team": "red"}}), "c a")
		Equal(t, names(sandbox.Query{State: sandbox.Paused}), "a")
	})
}

func TestASandboxWithGPUsBootsColdAndKeepsOnlyItsFiles(t *testing.T) {
	oneGPU := withLimits(func(l *sandbox.Limits) { l.GPUs = 1 })
	Run(t, func(t *testing.T, n *Node) {
		ctx := t.Context()
		request := sandbox.CreateRequest{Resources: sandbox.Resources{GPUs: 1}}
		box := n.Create(request)
		mark(n, box.ID, "trained")
		Equal(t, n.Faults.Count("Runtime.Restore"), 0)
		Contains(t, n.Machine(box.ID).Status().Setup.Env["LD_LIBRARY_PATH"], "nvidia")

		Refused(t, tryCreate(t, n, request), errdefs.Unavailable, "GPUs are taken")
		Refused(t, ErrorOf(n.Lifecycle.Pause(ctx, Project, box.ID, sandbox.WithMemory)), errdefs.Conflict, "files_only")
		Refused(t, ErrorOf(n.Branches.Fork(ctx, Project, sandbox.ForkRequest{ParentID: box.ID, Count: 1})), errdefs.Conflict, "no forks")
		Refused(t, ErrorOf(n.Snapshots.Take(ctx, Project, snapshots.Request{SandboxID: box.ID})), errdefs.Conflict, "files_only")

		Must(t, ErrorOf(n.Lifecycle.Pause(ctx, Project, box.ID, sandbox.FilesOnly)))
		hasMarkInFilesOnly(t, n, box.ID, "trained")
	}, oneGPU)
}

func TestASandboxWithGPUsRunsItsStartCommandItself(t *testing.T) {
	oneGPU := withLimits(func(l *sandbox.Limits) { l.GPUs = 1 })
	Run(t, func(t *testing.T, n *Node) {
		n.Catalog.Add("good", sandbox.TemplateSpec{Image: "/images/good", Startup: sandbox.Startup{Command: "hostname > started"}})
		n.Catalog.Add("bad", sandbox.TemplateSpec{Image: "/images/bad", Startup: sandbox.Startup{Command: "exit 3"}})
		request := sandbox.CreateRequest{Resources: sandbox.Resources{GPUs: 1}}

		request.Template = "bad"
		Refused(t, tryCreate(t, n, request), errdefs.Invalid, "code 3")
		Equal(t, n.Records(), nil)

		request.Template = "good"
		box := n.Create(request)
		Equal(t, n.Shell(box.ID, "cat started"), box.ID+"\n")
	}, oneGPU)
}
