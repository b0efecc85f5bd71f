package engine_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/lifecycle"
	. "ramet/internal/sandbox/sandboxtest"
	"ramet/internal/sys/errdefs"
)

// race has callers work on one sandbox through both nodes at once, while it is paused, released and migrated.
//
// Each write makes a file of its own in memory. If two nodes ever ran the sandbox at once, or one went on
// from an older state, a file that was acknowledged would be missing at the end.
type race struct {
	t  T
	f  *Fleet
	id string

	mu           sync.Mutex
	acknowledged []string
}

// raceMoves are what a caller can do through a node. Each gets a name that no other move has.
var raceMoves = map[string]func(r *race, entry *Node, name string) error{
	"write":   (*race).write,
	"pause":   (*race).pause,
	"resume":  (*race).resume,
	"fork":    (*race).forkAndDelete,
	"migrate": (*race).migrate,
	"release": (*race).release,
}

// raceMove is one move, after a delay that decides which others it meets.
type raceMove struct {
	Kind  string
	Entry string
	Delay time.Duration
}

// TestTwoNodesRaceForOneSandbox takes its seed from RAPID_SEED. The seed decides the moves, but not how they interleave.
func TestTwoNodesRaceForOneSandbox(t *testing.T) {
	move := rapid.Custom(func(t *rapid.T) raceMove {
		return raceMove{
			Kind:  rapid.SampledFrom([]string{"write", "migrate", "write", "pause", "release", "resume", "fork"}).Draw(t, "kind"),
			Entry: rapid.SampledFrom([]string{"a", "b"}).Draw(t, "entry"),
			Delay: time.Duration(rapid.IntRange(0, 1).Draw(t, "delay")) * time.Millisecond,
		}
	})
	rapid.Check(t, func(t *rapid.T) {
		callers := rapid.SliceOfN(rapid.SliceOfN(move, 3, 6), 4, 4).Draw(t, "callers")
		rapid.SyncTest(t, func(t *rapid.T) {
			f := NewFleet(t)
			r := &race{t: t, f: f, id: f.A.Create(sandbox.CreateRequest{TTL: sandbox.NoTTL}).ID}
			var all sync.WaitGroup
			for i, moves := range callers {
				all.Go(func() { r.call(i, moves) })
			}
			all.Wait()
			r.checkNothingIsLost()
		})
	})
}

func (r *race) call(caller int, moves []raceMove) {
	for i, move := range moves {
		time.Sleep(move.Delay)
		name := fmt.Sprintf("%d-%d", caller, i)
		if err := raceMoves[move.Kind](r, r.f.Node(move.Entry), name); err != nil {
			r.t.Errorf("move %s, %+v: %v", name, move, err)
		}
	}
}

func (r *race) write(entry *Node, name string) error {
	_, err := r.f.TryShell(entry, r.id, fmt.Sprintf("echo %[1]s > /dev/shm/%[1]s", name))
	if errdefs.Is(err, errdefs.SandboxPaused) {
		return nil // A pause has cut off the answer, so the write may have happened or not.
	}
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.acknowledged = append(r.acknowledged, name)
	return nil
}

func (r *race) pause(entry *Node, _ string) error {
	return r.f.Request(entry, r.id, func(n *Node) error {
		return ErrorOf(n.Lifecycle.Pause(r.t.Context(), Project, r.id, sandbox.WithMemory))
	})
}

func (r *race) resume(entry *Node, _ string) error {
	return r.f.Request(entry, r.id, func(n *Node) error {
		return ErrorOf(n.Lifecycle.Resume(r.t.Context(), Project, r.id, lifecycle.ResumeRequest{}))
	})
}

func (r *race) forkAndDelete(entry *Node, _ string) error {
	return r.f.Request(entry, r.id, func(n *Node) error {
		children, err := n.Branches.Fork(r.t.Context(), Project, sandbox.ForkRequest{ParentID: r.id, Count: 1})
		if err != nil {
			return err
		}
		return n.Lifecycle.Delete(r.t.Context(), Project, children[0].ID)
	})
}

// migrate does what a drain does with a sandbox that it has found on its node. The sandbox may have left since.
func (r *race) migrate(from *Node, _ string) error {
	record, err := from.Sandboxes.Get(r.t.Context(), Project, r.id)
	if err != nil {
		return err
	}
	_, err = from.Coordinator.Migrate(r.t.Context(), record, "the test has asked")
	if errdefs.Is(err, errdefs.Stopping) {
		return nil
	}
	return err
}

func (r *race) release(from *Node, _ string) error {
	return from.Coordinator.ReleasePaused(r.t.Context())
}

// checkNothingIsLost leaves it to the check for leaks that just one node has a machine for the sandbox.
func (r *race) checkNothingIsLost() {
	commands := []string{"true"}
	for _, name := range r.acknowledged {
		commands = append(commands, "cat /dev/shm/"+name)
	}
	for _, entry := range r.f.Nodes() {
		Equal(r.t, strings.Fields(r.f.Shell(entry, r.id, strings.Join(commands, "; "))), r.acknowledged)
	}
	Equal(r.t, len(r.f.A.Records()), 1)
}
