//go:build fleet

package test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	ramet "ramet/sdk/go"
	"ramet/test/services"
)

// tracked is a sandbox under load, and all that its one caller has been told of it.
type tracked struct {
	id string
	// sure are the words that it must have, in order. Any of unsure may be among them.
	sure   []string
	unsure map[string]bool
	// kept is how many of sure an acknowledged pause has. Only a lost node may cost it the others.
	kept     int
	isPaused bool
	// losses is how many of its losses have been allowed for.
	losses int
	// toldOfLoss is set by a refusal with state_lost. Without one, no word may be missing.
	toldOfLoss bool
}

// chaos is a fleet under load.
type chaos struct {
	*cluster
	words, acknowledged, refused atomic.Int64
}

// caller sends each request once, to any node, and so sees each fault.
type caller struct {
	*chaos
	random  *rand.Rand
	clients []*ramet.Client
	own     []*tracked
}

const keeper = `mkfifo in out; while :; do read -r word <in; list="$list $word"; echo "$list" >out; done`

// try reports whether something was acknowledged.
func (c *caller) try(request func(context.Context, *ramet.Client) error) bool {
	ctx, cancel := context.WithTimeout(context.Background(), 3*lease)
	defer cancel()
	err := request(ctx, c.clients[c.random.IntN(len(c.clients))])
	if ramet.Is(err, ramet.BadSnapshot) || ramet.Is(err, ramet.Internal) {
		c.t.Errorf("a request was answered with: %v", err)
	}
	if err != nil {
		c.refused.Add(1)
		time.Sleep(100 * time.Millisecond)
	} else {
		c.acknowledged.Add(1)
	}
	return err == nil
}

func (c *caller) create() {
	s := &tracked{unsure: make(map[string]bool)}
	made := c.try(func(ctx context.Context, client *ramet.Client) error {
		sandbox, err := client.Create(ctx, ramet.CreateOptions{TTL: time.Hour})
		if err == nil {
			s.id = sandbox.ID
		}
		return err
	})
	if made {
		c.own = append(c.own, s)
	}
}

// add has a word remembered, in a file and in a process, and checks the list that comes back.
func (c *caller) add(s *tracked) bool {
	word := fmt.Sprint("w", c.words.Add(1))
	s.unsure[word], s.isPaused = true, false
	var list []string
	added := c.try(func(ctx context.Context, client *ramet.Client) error {
		result, err := client.Sandbox(s.id).Run(ctx, `exec 9>lock; flock 9; [ -e in ] || { setsid bash -c '`+keeper+`' >/dev/null 2>&1 9>&- & until [ -e out ]; do sleep 0.01; done; }
			echo `+word+` >>file; echo `+word+` >in; [ "$(cat out)" = " $(echo $(cat file))" ] && cat file`)
		if list = strings.Fields(result.Stdout); err == nil && result.Outcome == ramet.SandboxLost {
			return errors.New("lost")
		} else if err == nil && result.ExitCode != 0 {
			c.t.Errorf("%s: its memory and its files differ: %+v", s.id, result)
		}
		if ramet.Is(err, ramet.StateLost) {
			s.toldOfLoss = true
			_, _ = client.Sandbox(s.id).Resume(ctx, ramet.ResumeOptions{}) // Otherwise the next request is refused too.
		}
		return err
	})
	if added {
		c.judge(s, list, word)
	}
	return added
}

// lossesOf counts the times that the fleet has said that a sandbox's node was lost.
func (c *caller) lossesOf(id string) (losses int) {
	var events []ramet.Event
	for !c.try(func(ctx context.Context, client *ramet.Client) (err error) {
		events, err = client.Events(ctx, ramet.EventFilter{Sandbox: id})
		return err
	}) {
		continue
	}
	for _, event := range events {
		if event.Data.Reason == "lost" {
			losses++
		}
	}
	return losses
}

func (c *caller) judge(s *tracked, list []string, word string) {
	known := slices.DeleteFunc(slices.Clone(list), func(w string) bool { return s.unsure[w] })
	whole := slices.Equal(known, s.sure)
	if !whole && len(known) >= s.kept && len(known) < len(s.sure) && slices.Equal(known, s.sure[:len(known)]) {
		losses := c.lossesOf(s.id)
		whole, s.losses = s.toldOfLoss && losses > s.losses, losses
	}
	if !whole || list[len(list)-1] != word || len(slices.Compact(slices.Sorted(slices.Values(list)))) != len(list) {
		c.t.Errorf("%s has %v after %s, and must have %v, of which a pause had %d", s.id, list, word, s.sure, s.kept)
	}
	if s.kept > 0 && s.kept <= len(known) {
		s.kept = slices.Index(list, known[s.kept-1]) + 1
	}
	for _, seen := range list {
		delete(s.unsure, seen)
	}
	s.sure, s.toldOfLoss = list, false
}

func (c *caller) pause(s *tracked) {
	if !c.add(s) { // So it is known what the pause has.
		return
	}
	paused := c.try(func(ctx context.Context, client *ramet.Client) error {
		return errorOf(client.Sandbox(s.id).Pause(ctx, ramet.PauseOptions{}))
	})
	if paused && c.lossesOf(s.id) == s.losses {
		s.kept, s.isPaused = len(s.sure), true
	}
}

func (c *caller) fork(s *tracked) {
	var children []*ramet.Sandbox
	if c.add(s) && c.try(func(ctx context.Context, client *ramet.Client) (err error) {
		children, err = client.Sandbox(s.id).Fork(ctx, ramet.ForkOptions{Count: 1, TTL: time.Hour})
		return err
	}) && c.lossesOf(s.id) == s.losses {
		c.own = append(c.own, &tracked{id: children[0].ID, sure: slices.Clone(s.sure), unsure: maps.Clone(s.unsure)})
	}
}

// hasEnded takes only one that has never been paused, and whose node was lost.
func (c *caller) hasEnded(s *tracked) bool {
	var now *ramet.Sandbox
	if !c.try(func(ctx context.Context, client *ramet.Client) (err error) {
		if now, err = client.Get(ctx, s.id); ramet.Is(err, ramet.NotFound) {
			c.t.Errorf("%s is gone", s.id)
		}
		return err
	}) || now.State != ramet.Ended {
		return false
	} else if s.kept > 0 || now.EndReason != "lost" {
		c.t.Errorf("%s has ended (%s), though a pause had %d words", s.id, now.EndDetail, s.kept)
	}
	return true
}

func (c *caller) step() {
	if len(c.own) < 3 {
		c.create()
		return
	}
	i := c.random.IntN(len(c.own))
	switch s, choice := c.own[i], c.random.IntN(20); {
	case c.hasEnded(s):
		c.own = slices.Delete(c.own, i, i+1)
	case len(c.own) > 4 || choice == 0:
		c.own = slices.Delete(c.own, i, i+1)
		if c.try(func(ctx context.Context, client *ramet.Client) error { return client.Sandbox(s.id).Delete(ctx) }) {
			c.try(func(ctx context.Context, client *ramet.Client) error {
				if back, err := client.Get(ctx, s.id); err == nil {
					c.t.Errorf("%s was deleted, and is %s", s.id, back.State)
				}
				return nil
			})
		}
	case choice < 5:
		c.pause(s)
	case choice < 7:
		c.fork(s)
	case !s.isPaused || choice < 12: // Some stay paused through a fault.
		c.add(s)
	}
	time.Sleep(50 * time.Millisecond)
}

// runs reports whether a machine has processes that are not frozen.
func (n *node) runs(machine string) bool {
	if n.isFrozen(machine) {
		return false
	}
	for _, root := range cgroupsOf(n.dataDir) {
		if members, _ := os.ReadFile(root + "/sandboxes/" + machine + "/cgroup.procs"); len(members) > 0 {
			return !n.isFrozen(machine)
		}
	}
	return false
}

// watchMachines asks the host's kernel, and returns each pair that has run at one moment on two nodes.
func (c *chaos) watchMachines(ctx context.Context) map[[2]string]bool {
	together := make(map[[2]string]bool)
	for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
		var running [][2]any
		for _, n := range c.nodes {
			for _, machine := range machinesOf(n.dataDir) {
				if n.runs(machine) {
					running = append(running, [2]any{n, machine})
				}
			}
		}
		running = slices.DeleteFunc(running, func(r [2]any) bool { return !r[0].(*node).runs(r[1].(string)) })
		for _, one := range running {
			for _, other := range running {
				if one[0] != other[0] {
					together[[2]string{one[1].(string), other[1].(string)}] = true
				}
			}
		}
	}
	return together
}

// recordOwners has the database keep what no record does: each sandbox's every machine and owner.
const recordOwners = `CREATE TABLE owners (at timestamptz DEFAULT clock_timestamp(), id text, machine text, node text, was text, state text, was_state text, lost boolean);
	CREATE FUNCTION note_owner() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
		INSERT INTO owners VALUES (DEFAULT, new.id, new.machine_id, new.node, old.node, new.state, old.state, 'lost' IN (new.end_reason, new.cause) AND old.state = 'running' AND new.state != 'running');
		RETURN NULL;
	END $$;
	CREATE TRIGGER note_owner AFTER INSERT OR UPDATE ON sandboxes FOR EACH ROW EXECUTE FUNCTION note_owner()`

func TestFleetUnderFaults(t *testing.T) {
	// Without pools, a machine is its sandbox's from its start.
	fleet, a, b, c := startCluster(t, "--pool", "0")
	load, random := &chaos{cluster: fleet}, rand.New(rand.NewPCG(seed(), 0))
	fleet.query(t, recordOwners)
	ctx, stop := context.WithCancel(context.Background())
	var working sync.WaitGroup
	defer working.Wait()
	defer stop()
	var together map[[2]string]bool
	working.Go(func() { together = load.watchMachines(ctx) })
	var callers []*caller
	for i := range 6 {
		each := &caller{chaos: load, random: rand.New(rand.NewPCG(seed(), uint64(i+1)))}
		for _, n := range fleet.nodes {
			each.clients = append(each.clients, ramet.NewClient(ramet.Config{URL: n.url, APIKey: adminKey, RetryFor: -1}))
			defer each.clients[len(each.clients)-1].Close()
		}
		callers = append(callers, each)
		working.Go(func() {
			for ctx.Err() == nil {
				each.step()
			}
		})
	}

	brief, long := lease/4, lease+lease/2
	during := func(length time.Duration, heal func()) {
		time.Sleep(length)
		heal()
	}
	kill := func(n *node, length time.Duration) {
		n.kill()
		during(length, n.start)
	}
	crash := func(service *services.Service, length time.Duration) {
		service.Kill()
		during(length, service.Start)
		service.Await()
	}
	faults := []struct {
		name      string
		losesNode bool
		cause     func(n *node)
	}{
		{"a server restarts", false, func(n *node) { kill(n, 0) }},
		{"a server stays dead", true, func(n *node) { kill(n, long) }},
		{"a server hangs", true, func(n *node) {
			must(t, n.process.Process.Signal(syscall.SIGSTOP))
			during(long, func() { must(t, n.process.Process.Signal(syscall.SIGCONT)) })
		}},
		{"a node is cut off briefly", false, func(n *node) { during(brief, fleet.isolate(n.host)) }},
		{"a node is cut off", true, func(n *node) { during(long, fleet.isolate(n.host)) }},
		{"a node loses only the database", true, func(n *node) { during(long, fleet.drop(n.host, fleet.databaseHost)) }},
		{"the database's answers are lost briefly", false, func(n *node) { during(brief, fleet.drop(fleet.databaseHost, n.host)) }},
		{"a node loses only the other nodes", false, func(n *node) { during(long, fleet.drop(n.host, a.host, b.host, c.host)) }},
		{"the database restarts", false, func(*node) { crash(fleet.database, 0) }},
		{"the database stays dead", false, func(*node) { crash(fleet.database, long) }},
		{"the database is cut off", false, func(*node) { during(long, fleet.isolate(fleet.databaseHost)) }},
		{"the bucket dies", false, func(*node) { crash(fleet.bucket, brief) }},
		{"the bucket is cut off", false, func(*node) { during(long, fleet.isolate(fleet.bucketHost)) }},
		{"a node is drained", false, func(n *node) {
			must(t, errorOf(n.DrainNode(bounded(t), n.name)))
			must(t, n.UndrainNode(bounded(t), n.name))
		}},
	}
	losses := func() string { return fleet.query(t, `SELECT count(*)::text FROM owners WHERE lost`)[0] }
	progress := func() {
		from := load.acknowledged.Load()
		eventually(t, "requests are served", func() bool { return load.acknowledged.Load() > from+100 })
	}
	for _, i := range random.Perm(len(faults)) {
		progress()
		fault, before := faults[i], losses()
		busiest := fleet.query(t, `SELECT name FROM nodes ORDER BY (SELECT count(*) FROM sandboxes WHERE node = nodes.name AND state = 'running' AND snapshot != '') DESC`)[0]
		fault.cause(fleet.node(busiest))
		fleet.awaitStates("ready", "ready", "ready")
		progress()
		t.Logf("%s (%s): %d requests acknowledged, %d not, and %s sandboxes lost so far", fault.name, busiest, load.acknowledged.Load(), load.refused.Load(), losses())
		if lost := losses() != before; lost != fault.losesNode {
			t.Errorf("%s: sandboxes were lost: %v", fault.name, lost)
		}
	}
	stop()
	working.Wait()

	for _, each := range callers {
		for _, s := range each.own {
			eventually(t, s.id+" has all that it must", func() bool { return each.hasEnded(s) || each.add(s) })
		}
	}
	equal(t, fleet.query(t, `SELECT id FROM owners WHERE node != was AND NOT (state = 'paused' AND was_state = 'paused' AND '' IN (node, was))`), []string{})
	moves := fleet.query(t, `SELECT DISTINCT one.machine || ' ' || other.machine FROM owners AS one JOIN owners AS other USING (id)
		WHERE one.state = 'running' AND other.state = 'running' AND one.node < other.node`)
	for _, pair := range moves {
		if together[[2]string(strings.Fields(pair))] {
			t.Errorf("a sandbox has run as both of %s at once", pair)
		}
	}
	between(t, "the pairs of machines that one sandbox has had on two nodes", int64(len(moves)), 5, math.MaxInt64)

	// With the last record, all leaves the bucket but the base template and the runtime.
	a.deleteSandboxes()
	for deadline := time.Now().Add(5 * patience); ; time.Sleep(time.Second) {
		left := fleet.query(t, `SELECT name FROM bundles WHERE name LIKE 'snapshots/%' UNION ALL SELECT name FROM garbage`)
		if left = append(left, slices.Concat(glob(a.dataDir+"/snapshots/*"), glob(b.dataDir+"/snapshots/*"), glob(c.dataDir+"/snapshots/*"))...); len(left) == 0 {
			break
		} else if time.Now().After(deadline) {
			t.Fatal("left behind:", left)
		}
	}
}
