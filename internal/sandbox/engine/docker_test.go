package engine_test

import (
	"testing"

	"ramet/internal/guest"
	"ramet/internal/guest/docker"
	"ramet/internal/sandbox"
	"ramet/internal/sandbox/lifecycle"
	. "ramet/internal/sandbox/sandboxtest"
	"ramet/internal/sys/errdefs"
)

var fromApp = sandbox.CreateRequest{Source: sandbox.Source{Template: "app"}}

func withStack(startup sandbox.Startup) sandbox.TemplateSpec {
	return sandbox.TemplateSpec{Image: "/images/app", Defaults: guest.Defaults{Docker: true, Stack: &guest.Stack{Dir: "/app"}}, Startup: startup}
}

// dockerCalls returns how often images were loaded, a daemon was started, and a stack was started.
func dockerCalls(n *Node) []int {
	return []int{n.Faults.Count("Docker.load"), n.Faults.Count("Docker.start"), n.Faults.Count("Docker.up")}
}

func TestDockerStartsForEachSandboxAndBeforeTheStartCommand(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		startup := sandbox.Startup{Command: "cat " + DockerDaemonFile + " > seen", ReadyCommand: "cat seen"}
		n.Catalog.Add("app", sandbox.TemplateSpec{Image: "/images/app", Defaults: guest.Defaults{Docker: true}, Startup: startup})

		for range 2 {
			box := n.Create(fromApp)
			Equal(t, n.Shell(box.ID, "cat seen"), "up\n")
			Equal(t, box.MemoryMiB, sandbox.DockerMemoryMiB)
		}
		n.Create(sandbox.CreateRequest{})

		Equal(t, dockerCalls(n), []int{0, 2, 0})
	})
}

func TestAStacksImagesAreLoadedOnce(t *testing.T) {
	for name, each := range map[string]struct {
		startup sandbox.Startup
		want    []int
	}{
		"it starts for each sandbox": {sandbox.Startup{}, []int{1, 3, 3}},
		"sandboxes are copies":       {sandbox.Startup{Copies: true}, []int{1, 1, 1}},
	} {
		t.Run(name, func(t *testing.T) {
			Run(t, func(t *testing.T, n *Node) {
				n.Catalog.Add("app", withStack(each.startup))

				for range 3 {
					box := n.Create(fromApp)
					Equal(t, n.Shell(box.ID, "cat "+DockerStackFile), "up\n")
				}

				Equal(t, dockerCalls(n), each.want)
			})
		})
	}
}

func TestAStackIsStartedAheadAndAgainAfterARestart(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		n.Catalog.Add("app", withStack(sandbox.Startup{}))
		n.Create(fromApp)

		ready := pooled(n, withMemory(sandbox.DockerMemoryMiB))
		Equal(t, len(ready), 2)
		Equal(t, ready[0].Status().Stopped, true)
		Equal(t, dockerCalls(n), []int{1, 3, 3})

		n.Restart()
		box := n.Create(fromApp)
		Equal(t, n.Shell(box.ID, "cat "+DockerStackFile), "up\n")
		Equal(t, n.Faults.Count("Docker.load"), 2)
	}, withPool(8))
}

func TestASandboxWithGPUsStartsItsStackItself(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		n.Catalog.Add("app", withStack(sandbox.Startup{}))
		request := fromApp
		request.GPUs = 1

		box := n.Create(request)

		Equal(t, n.Shell(box.ID, "cat "+DockerStackFile), "up\n")
		Equal(t, dockerCalls(n), []int{1, 1, 1})
	}, withLimits(func(l *sandbox.Limits) { l.GPUs = 1 }))
}

func TestTryingAStackSaysWhatHasFailed(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		for call, want := range map[string]string{
			"Docker.load":  "load the stack's images: " + ErrInjected.Error(),
			"Docker.start": "start Docker: " + ErrInjected.Error(),
			"Docker.up":    "the stack did not come up: " + ErrInjected.Error() + "\nthe containers' logs",
		} {
			repair := n.Faults.Fail(call, ErrInjected)
			Refused(t, n.Pools.Try(t.Context(), Project, withStack(sandbox.Startup{})), errdefs.Invalid, want)
			repair()
		}

		outside := withStack(sandbox.Startup{})
		outside.Defaults.Stack.Files = []string{"../compose.yaml"}
		Refused(t, n.Pools.Try(t.Context(), Project, outside), errdefs.Invalid, "compose.files")
	})
}

func TestDockerComesBackInASandboxThatBootsOnItsFiles(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		n.Catalog.Add("app", withStack(sandbox.Startup{}))
		box := n.Create(fromApp)
		resumeFiles := func() {
			n.Pause(box.ID)
			_, err := n.Lifecycle.Resume(t.Context(), Project, box.ID, lifecycle.ResumeRequest{FilesOnly: true})
			Must(t, err)
		}

		n.Fork(box.ID)
		n.Pause(box.ID)
		n.Resume(box.ID)
		Equal(t, dockerCalls(n), []int{1, 1, 1})

		resumeFiles()
		Equal(t, n.Shell(box.ID, "cat "+DockerStackFile), "up\n")
		Equal(t, dockerCalls(n), []int{1, 2, 2})

		defer n.Faults.Fail("Docker.start", ErrInjected)()
		resumeFiles()
		Equal(t, n.Shell(box.ID, "cat "+docker.ErrorFile), "start Docker: "+ErrInjected.Error()+"\n")
	})
}
