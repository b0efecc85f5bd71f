package engine_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"ramet/internal/sandbox"
	. "ramet/internal/sandbox/sandboxtest"
	"ramet/internal/sys/errdefs"
)

// pooled returns the machines that wait in a pool with a sandbox's state. Prestarted ones have none yet.
func pooled(n *Node, keep func(MachineStatus) bool) []*Machine {
	n.Settle()
	var found []*Machine
	for _, machine := range n.Backend.Machines() {
		status := machine.Status()
		if status.Idle && status.Identity.Hostname != "" && keep(status) {
			found = append(found, machine)
		}
	}
	return found
}

func anySize(MachineStatus) bool { return true }

func withMemory(sizeMiB int) func(MachineStatus) bool {
	return func(status MachineStatus) bool { return status.Resources.MemoryMiB == sizeMiB }
}

func prestarted(n *Node, cpus int) int {
	n.Settle()
	count := 0
	for _, machine := range n.Backend.Machines() {
		status := machine.Status()
		if status.Identity.Hostname == "" && status.Resources.CPUs == cpus {
			count++
		}
	}
	return count
}

func TestACreateTakesAReadyMachineAndThePoolRefills(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		Equal(t, len(pooled(n, anySize)), 4)
		Equal(t, prestarted(n, 2), 2)
		Equal(t, n.Monitor.Status().PooledBytes, 6*MachineOverhead)

		repair := n.Faults.Fail("Runtime.Restore", ErrInjected)
		for range 4 {
			n.Create(sandbox.CreateRequest{})
		}
		Refused(t, tryCreate(t, n, sandbox.CreateRequest{}), errdefs.Internal, "injected")
		repair()

		Equal(t, len(pooled(n, anySize)), 4)
		Equal(t, n.Faults.Count("Runtime.Boot"), 1)
	}, withPool(4))
}

func TestAMachineThatDiedInThePoolIsNotHandedOut(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		for _, machine := range n.Backend.Machines() {
			machine.Die(sandbox.Death{})
		}
		n.Settle()

		box := n.Create(sandbox.CreateRequest{})

		Equal(t, n.Shell(n.Fork(box.ID).ID, "echo alive"), "alive\n")
	}, withPool(2))
}

func TestACreateTakesOverARefillInProgress(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		gate := n.Faults.Block("Agent.Identify")
		n.Create(sandbox.CreateRequest{})
		gate.Await()
		refill := n.Backend.Machines()
		create := beginCreate(t, n, Project, sandbox.CreateRequest{})
		Equal(t, create.isWaiting(), true)

		gate.Open()

		box, err := create.wait()
		Must(t, err)
		Equal(t, box.ID == refill[0].ID() || box.ID == refill[1].ID(), true)
	}, withPool(1))
}

func TestAResumeFillsAPrestartedMachine(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := n.Pause(n.Create(sandbox.CreateRequest{}).ID)
		n.Settle()
		defer n.Faults.Fail("Runtime.Prestart", ErrInjected)()

		n.Resume(box.ID)

		Equal(t, prestarted(n, 2), 0)
	}, withPool(2))
}

func TestPoolsStayWithinTheirBudgetAndYieldToAShortage(t *testing.T) {
	smallBudget := func(c *Config) {
		c.PoolSize = 50
		c.PoolMemoryMiB = 160
	}
	Run(t, func(t *testing.T, n *Node) {
		n.Settle()
		const inFlight = 2 * 4 * MachineOverhead // Both pools may have begun a refill for each CPU.
		if held := n.Monitor.Status().PooledBytes; held < 160*mib || held > 160*mib+inFlight {
			t.Fatalf("the pools hold %d MiB", held/mib)
		}

		n.Host.SetMemory(100 * mib)
		n.Settle()
		Equal(t, len(n.Backend.Machines()), 0)
		n.Create(sandbox.CreateRequest{})
	}, smallBudget)
}

func TestAnySizeComesFromTheOnePool(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		small := sandbox.Resources{Isolation: sandbox.GVisor, CPUs: 1, MemoryMiB: 512, DiskMiB: 100, MaxProcesses: 64}
		n.Settle()
		repair := n.Faults.Fail("Runtime.Restore", ErrInjected)

		box := n.Create(sandbox.CreateRequest{Resources: small})

		repair()
		status := n.Machine(box.ID).Status()
		Equal(t, status.Resources, small)
		Equal(t, status.Setup.MaxProcesses, 64)
		Equal(t, n.Faults.Count("Runtime.Boot"), 1)

		n.Settle()
		defer n.Faults.Fail("Runtime.Prestart", ErrInjected)()
		n.Fork(box.ID)
		Equal(t, prestarted(n, 2), 1)
	}, withPool(4))
}

func TestACreateFailsIfItsMachineCannotTakeTheSize(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		request := sandbox.CreateRequest{Resources: sandbox.Resources{MemoryMiB: 512}}
		failures := map[string]errdefs.Code{"Machine.Resize": errdefs.Internal, "Agent.LimitProcesses": errdefs.GuestFailed}
		for call, class := range failures {
			repair := n.Faults.Fail(call, ErrInjected)
			Refused(t, tryCreate(t, n, request), class, "injected")
			repair()
		}
	}, withPool(2))
}

func TestATemplateWithProgramsIsBootedInEachSize(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		n.Catalog.Add("python", sandbox.TemplateSpec{Image: "/images/python", Preload: "import numpy"})

		n.Create(sandbox.CreateRequest{Source: sandbox.Source{Template: "python"}, Resources: sandbox.Resources{CPUs: 1}})

		Equal(t, n.Faults.Count("Machine.Resize"), 0)
	})
}

func TestAMicroVMSizeHasAPoolWhileItIsPopular(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		use := func() {
			box := n.Create(sandbox.CreateRequest{Resources: sandbox.Resources{Isolation: sandbox.MicroVM, CPUs: 1, MemoryMiB: 512}})
			n.Delete(box.ID)
		}

		use()
		use()
		Equal(t, len(pooled(n, withMemory(512))), 0)

		use()
		Equal(t, len(pooled(n, withMemory(512))), 2)
		Equal(t, prestarted(n, 1), 2)
		Equal(t, n.Faults.Count("Runtime.Boot"), 2)

		n.Sleep(5 * time.Minute)
		Equal(t, len(pooled(n, withMemory(512))), 0)
		Equal(t, prestarted(n, 1), 0)
	}, withPool(8))
}

func TestPrestartsWaitForTheFirstCommandsOfAFork(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := n.Create(sandbox.CreateRequest{})
		n.Settle()
		before := n.Faults.Count("Runtime.Prestart")

		n.Fork(box.ID)

		time.Sleep(90 * time.Millisecond)
		Equal(t, n.Faults.Count("Runtime.Prestart"), before)
		Equal(t, prestarted(n, 2), 4)
	}, withPool(8))
}

func TestABuiltInTemplateIsBuiltAndPooledAtItsFirstUse(t *testing.T) {
	builds := 0
	withTemplate := func(c *Config) {
		build := func(context.Context) (string, error) {
			builds++
			if builds == 1 {
				return "", ErrInjected
			}
			return "/images/python", nil
		}
		c.Templates["python"] = sandbox.Template{Image: build, User: "python", Preload: "import json", WarmUp: "1"}
	}
	Run(t, func(t *testing.T, n *Node) {
		request := sandbox.CreateRequest{Source: sandbox.Source{Template: "python"}}
		Refused(t, tryCreate(t, n, request), errdefs.Internal, "injected")

		n.Create(request)
		box := n.Create(request)

		Equal(t, builds, 2)
		Equal(t, n.Machine(box.ID).Status().Setup.Preload, "import json")
		Equal(t, len(pooled(n, func(status MachineStatus) bool { return status.Setup.User == "python" })), 1)
	}, withPool(4), withTemplate)
}

func TestATemplateIsBootedOnceForAllWhoWait(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		request := sandbox.CreateRequest{Source: sandbox.Source{Image: "/images/debian"}}
		gate := n.Faults.Block("Runtime.Boot")
		first := beginCreate(t, n, Project, request)
		second := beginCreate(t, n, Project, request)
		n.Create(sandbox.CreateRequest{})

		gate.Open()

		Must(t, ErrorOf(first.wait()))
		Must(t, ErrorOf(second.wait()))
		Equal(t, n.Faults.Count("Runtime.Boot"), 2)

		n.Pools.ForgetIdleTemplates("/images/debian")
		n.Create(request)
		Equal(t, n.Faults.Count("Runtime.Boot"), 3)
	})
}

func TestOnlyTheLatestUnusedTemplatesAreKept(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		bootsFor := func(image int) int {
			before := n.Faults.Count("Runtime.Boot")
			n.Create(sandbox.CreateRequest{Source: sandbox.Source{Image: fmt.Sprint("/images/", image)}})
			n.Sleep(time.Millisecond)
			return n.Faults.Count("Runtime.Boot") - before
		}
		for image := 100; image <= 116; image++ {
			Equal(t, bootsFor(image), 1)
		}

		Equal(t, bootsFor(101), 0)
		Equal(t, bootsFor(100), 1)
	})
}

func TestATemplateHasThePoolThatItAsksFor(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		spec := sandbox.TemplateSpec{Image: "/images/app", Resources: sandbox.Resources{MemoryMiB: 256}}
		n.Catalog.Add("app", spec)

		repair := n.Faults.Fail("Runtime.Boot", ErrInjected)
		n.Pools.SetPools([]sandbox.PoolRequest{{Project: Project, Spec: spec, Size: 3}})
		Equal(t, len(pooled(n, anySize)), 0)
		repair()
		Equal(t, len(pooled(n, withMemory(256))), 3)

		restores := n.Faults.Count("Runtime.Restore")
		n.Create(sandbox.CreateRequest{Source: sandbox.Source{Template: "app"}})
		Equal(t, n.Faults.Count("Runtime.Restore"), restores)

		n.Pools.SetPools([]sandbox.PoolRequest{{Project: Project, Spec: spec, Size: 1}})
		Equal(t, len(pooled(n, anySize)), 1)
		n.Pools.SetPools(nil)
		Equal(t, len(pooled(n, anySize)), 0)
	})
}

func TestAStartCommandRunsAnewOnlyIfItLeavesProgramsRunning(t *testing.T) {
	for name, each := range map[string]struct {
		startup sandbox.Startup
		boots   int
	}{
		"it ends":         {sandbox.Startup{Command: "sleep 1; echo up > state", ReadyCommand: "cat state"}, 1},
		"it runs on":      {sandbox.Startup{Command: "echo up > state; sleep 9999"}, 3},
		"it allows reuse": {sandbox.Startup{Command: "echo up > state; sleep 9999", Copies: true}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			Run(t, func(t *testing.T, n *Node) {
				n.Catalog.Add("app", sandbox.TemplateSpec{Image: "/images/app", Startup: each.startup})
				before := n.Faults.Count("Runtime.Boot")

				for range 3 {
					box := n.Create(sandbox.CreateRequest{Source: sandbox.Source{Template: "app"}})
					Equal(t, n.Shell(box.ID, "cat state"), "up\n")
				}

				Equal(t, n.Faults.Count("Runtime.Boot")-before, each.boots)
			})
		})
	}
}

func TestAStartCommandThatRunsAnewIsRunAheadAndHeldStopped(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		spec := sandbox.TemplateSpec{Image: "/images/app", Resources: sandbox.Resources{MemoryMiB: 256}, Startup: sandbox.Startup{Command: "sleep 9999"}}
		n.Catalog.Add("app", spec)
		request := sandbox.CreateRequest{Source: sandbox.Source{Template: "app"}}
		n.Create(request)

		ready := pooled(n, withMemory(256))
		Equal(t, len(ready), 2)
		Equal(t, ready[0].Status().Stopped, true)

		defer n.Faults.Fail("Runtime.Boot", ErrInjected)()
		n.Create(request)
		n.Create(request)
		Refused(t, tryCreate(t, n, request), errdefs.Internal, "injected")
	}, withPool(8))
}

func TestTryingATemplateSaysWhyItIsNotReady(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		try := func(startup sandbox.Startup) error {
			return n.Pools.Try(t.Context(), Project, sandbox.TemplateSpec{Image: "/images/app", Startup: startup})
		}

		Must(t, try(sandbox.Startup{Command: "true"}))
		Refused(t, try(sandbox.Startup{Command: "echo last words; exit 7"}), errdefs.Invalid, "code 7\nlast words")
		Refused(t, try(sandbox.Startup{ReadyCommand: "cat missing", TimeoutMS: 2000}), errdefs.Invalid, "not ready after 2s: the ready command fails")
		Refused(t, try(sandbox.Startup{Copies: true}), errdefs.Invalid, "start.copies")
		Refused(t, try(sandbox.Startup{ReadyPath: "/health"}), errdefs.Invalid, "start.ready_path")
	})
}

func TestATemplateIsReadyOnceItsPortAnswers(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		try := func(command string) error {
			startup := sandbox.Startup{Command: command, ReadyPort: 8080, ReadyPath: "/health", TimeoutMS: 5000}
			return n.Pools.Try(t.Context(), Project, sandbox.TemplateSpec{Image: "/images/app", Startup: startup})
		}

		Must(t, try("sleep 3; echo HTTP/1.1 200 OK > "+PortFile(8080)))
		Refused(t, try("echo HTTP/1.1 503 Busy > "+PortFile(8080)), errdefs.Invalid, `/health answers "HTTP/1.1 503 Busy"`)
		Refused(t, try("true"), errdefs.Invalid, "nothing listens")
	})
}
