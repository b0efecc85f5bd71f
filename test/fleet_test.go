package test

import (
	"cmp"
	"crypto/md5"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	ramet "ramet/sdk/go"
)

func TestFleet(t *testing.T) {
	fleet, _, _, _ := startCluster(t, "--max-sandboxes", "6", "--save-interval", "3s")
	for _, each := range []struct {
		name string
		test func(*testing.T, *cluster)
	}{
		{"any node takes any request", anyNodeTakesAnyRequest}, {"settings are shared", settingsAreShared}, {"things are shared", thingsAreShared},
		{"keys end on every node", keysEndOnEveryNode}, {"a fork spills", aForkSpills}, {"a drain moves all", aDrainMovesAll}, {"requests race a drain", requestsRaceADrain},
		{"a drain waits for no room", aDrainWaitsForNoRoom}, {"a node is lost", aNodeIsLost},
	} {
		t.Run(each.name, func(t *testing.T) {
			defer fleet.reportTo(fleet.t)
			fleet.reportTo(t)
			defer fleet.nodes[0].deleteSandboxes()
			each.test(t, fleet)
		})
	}
}

func (c *cluster) reportTo(t *testing.T) {
	c.t = t
	for _, n := range c.nodes {
		n.t = t
	}
}

func anyNodeTakesAnyRequest(t *testing.T, fleet *cluster) {
	a, b, c, ctx := fleet.nodes[0], fleet.nodes[1], fleet.nodes[2], bounded(t)
	own := fleet.boxOn(a, ramet.CreateOptions{Name: "work", Labels: map[string]string{"team": "x"}})
	other := own.through(b)
	add := other.remember()
	equal(t, add(own.through(c), "a")+add(own, "b"), "aab")
	equal(t, c.script("/", "head -c 20M /dev/zero | ramet exec work 'wc -c'"), itoa(20<<20))
	equal(t, c.script("/", "RAMET_API_KEY="+own.sandbox.AccessToken+" ramet exec work hostname"), own.sandbox.ID)
	found, err := c.Find(ctx, ramet.Filter{Labels: map[string]string{"team": "x"}})
	equal(t, []any{len(found), err}, []any{1, nil})
	refused(t, errorOf(c.Create(ctx, ramet.CreateOptions{Name: "work"})), ramet.Conflict, "name")
	refused(t, errorOf(c.Create(ctx, ramet.CreateOptions{MemoryMiB: 1 << 20})), ramet.InvalidArgument, "no node of the fleet")
	refused(t, errorOf(c.Get(ctx, "no\x00\xff")), ramet.NotFound, "no sandbox")
	entries, _, err := a.Audit(ctx, ramet.AuditQuery{})
	must(t, err)
	for _, entry := range entries {
		contains(t, entry.Address, "10.77.0.1:") // the caller's, and not a node's
	}

	// Port URLs and tunnels.
	other.start(ramet.Command{Line: "echo served >index.html; python3 -m http.server 8000"})
	other.await("curl -s localhost:8000")
	port, err := other.sandbox.Port(ctx, 8000)
	must(t, err)
	visit := "curl -s -H 'Host: 8000-" + own.sandbox.ID + ".localhost' $RAMET_URL/"
	equal(t, c.script("/", visit+" -H '"+ramet.PortTokenHeader+": "+port.Token+"'"), "served")
	equal(t, c.script("/", visit+" -o /dev/null -w '%{http_code}'"), "401")
	tunnel, err := other.sandbox.Dial(ctx, 8000)
	must(t, err)
	defer tunnel.Close() //nolint:errcheck // All has been read.
	_, _ = io.WriteString(tunnel, "GET / HTTP/1.0\r\n\r\n")
	answer, _ := io.ReadAll(tunnel)
	contains(t, string(answer), "served")

	// The same request at three nodes at once makes one sandbox.
	var ids [3]string
	var all errgroup.Group
	for i, n := range fleet.nodes {
		all.Go(func() error {
			made, err := n.Create(ctx, ramet.CreateOptions{IdempotencyKey: "once"})
			if err == nil {
				ids[i] = made.ID
			}
			return err
		})
	}
	must(t, all.Wait())
	equal(t, ids, [3]string{ids[0], ids[0], ids[0]})

	// Only a holder of the fleet's key gets on the link, and no caller can pose as a node.
	equal(t, a.script("/", "curl -sk -o /dev/null -w '%{http_code}' -d {} https://"+a.address+":7071/1/errand; true"), "000")
	stranger := newTestAuthority(t).issue("stranger")
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true, Certificates: []tls.Certificate{*stranger}}}}
	if response, err := client.Post("https://"+a.address+":7071/1/reload", "", nil); err == nil {
		t.Fatal("a stranger got", response.Status, response.Body.Close())
	}
	contains(t, a.script("/", "curl -s -H 'Ramet-Hop: 1 true 1.2.3.4:5' -d {} $RAMET_URL/1/errand"), "unauthenticated")
}

func settingsAreShared(t *testing.T, fleet *cluster) {
	a, b, c, ctx := fleet.nodes[0], fleet.nodes[1], fleet.nodes[2], bounded(t)
	key, err := a.CreateKey(ctx, ramet.KeyOptions{Project: "team"})
	must(t, err)
	must(t, b.SetQuota(ctx, "team", ramet.Quota{Use: ramet.Use{Sandboxes: 4}}))
	made := make(chan *ramet.Sandbox, 12)
	var all sync.WaitGroup
	for i := range cap(made) {
		client := fleet.nodes[i%3].WithKey(key.Secret)
		all.Go(func() {
			if sandbox, err := client.Create(ctx, usual); err == nil {
				made <- sandbox
			} else if !ramet.Is(err, ramet.LimitReached) {
				t.Error(err)
			}
		})
	}
	all.Wait()
	_, used, err := c.Quota(ctx, "team")
	equal(t, []any{len(made), used.Sandboxes, err}, []any{4, 4, nil})
	for range 4 {
		must(t, (<-made).Delete(ctx))
	}
	must(t, b.RevokeKey(ctx, key.ID))
	for _, n := range fleet.nodes {
		refused(t, errorOf(n.WithKey(key.Secret).List(ctx, ramet.Running)), ramet.Unauthenticated, "not one of")
	}
	refused(t, errorOf(a.tenant().Nodes(ctx)), ramet.PermissionDenied, "admin")

	// A group's end reaches each node, and a follower of one sees what all have done, in order.
	stream, err := c.FollowEvents(ctx, ramet.EventFilter{Types: []string{"sandbox.ended"}})
	must(t, err)
	defer stream.Close()
	group, err := b.CreateGroup(ctx, time.Hour)
	must(t, err)
	members := make(map[string]bool)
	for _, n := range fleet.nodes {
		members[fleet.boxOn(n, ramet.CreateOptions{Group: group.ID}).sandbox.ID] = true
		must(t, errorOf(n.RenewGroup(ctx, group.ID)))
	}
	must(t, c.DeleteGroup(ctx, group.ID))
	refused(t, errorOf(b.Create(ctx, ramet.CreateOptions{Group: group.ID})), ramet.NotFound, "group")
	for len(members) > 0 {
		event, err := stream.Next()
		must(t, err)
		delete(members, event.Data.SandboxID)
	}
}

func thingsAreShared(t *testing.T, fleet *cluster) {
	a, b, c, ctx := fleet.nodes[0], fleet.nodes[1], fleet.nodes[2], bounded(t)
	must(t, errorOf(a.Build(ctx, "app", ramet.BuildOptions{Steps: []ramet.BuildStep{{Run: "head -c 3M /dev/urandom >built"}}})))
	first := fleet.boxOn(a, ramet.CreateOptions{Template: "app"})
	add, sum := first.remember(), first.run("md5sum built")
	add(first, "a")
	first.snapshot("kept")
	artifact, err := first.sandbox.SaveArtifact(ctx, "built", ramet.ArtifactOptions{})
	must(t, err)
	content, err := c.OpenArtifact(ctx, artifact.ID)
	must(t, err)
	defer content.Close()
	data, err := io.ReadAll(content)
	equal(t, []any{fmt.Sprintf("%x  built", md5.Sum(data)), err}, []any{sum, nil})

	// The node that holds a template is chosen for it, unless it is busier, and another fetches it if it must.
	first.remove()
	eventually(t, "it is listed", func() bool {
		return strings.Contains(b.script("/", "ramet node ls | grep '^a '"), "default/app:latest")
	})
	eventually(t, "its node is idle", func() bool {
		nodes, err := b.Nodes(ctx)
		must(t, err)
		return nodes[0].Sandboxes == 0 && nodes[0].BusyCPUs < 0.1
	})
	equal(t, b.box(ramet.CreateOptions{Template: "app"}).sandbox.Node, "a")
	must(t, errorOf(c.DrainNode(ctx, "a")))
	defer func() { must(t, c.UndrainNode(ctx, "a")) }()
	equal(t, c.box(ramet.CreateOptions{Template: "app"}).run("md5sum built"), sum)
	equal(t, b.script("/", "ramet prune --dry-run | grep ^Node; ramet df --node c | grep ^Node"), "Node b:\nNode a:\nNode c:\nNode c:")
	equal(t, add(c.box(ramet.CreateOptions{Snapshot: "kept"}), "b"), "ab")
	must(t, c.DeleteTemplate(ctx, "app"))
	refused(t, errorOf(b.Create(ctx, ramet.CreateOptions{Template: "app"})), ramet.NotFound, "app")
}

func aForkSpills(t *testing.T, fleet *cluster) {
	a, ctx := fleet.nodes[0], bounded(t)
	parent := fleet.boxOn(a, ramet.CreateOptions{History: &ramet.History{}})
	add := parent.remember()
	add(parent, "a")
	byNode := make(map[string][]*box)
	for i, child := range parent.fork(13) {
		equal(t, add(child, itoa(i)), "a"+itoa(i))
		byNode[child.sandbox.Node] = append(byNode[child.sandbox.Node], child)
	}
	equal(t, []int{len(byNode), len(byNode["a"])}, []int{3, 5})

	// Branches work across nodes.
	far, farther := byNode["b"][0], byNode["c"][0]
	far.run("echo b >from-b")
	farther.run("echo c >from-c")
	diff, err := a.Diff(ctx, far.sandbox.At(0), farther.sandbox.Now(), ramet.DiffOptions{})
	must(t, err)
	contains(t, fmt.Sprint(diff.Changes), "from-c")
	must(t, errorOf(farther.sandbox.Merge(ctx, far.sandbox.Now(), ramet.MergeOptions{})))
	byNode["a"][0].remove()
	before := add(farther, "")
	must(t, errorOf(farther.sandbox.Promote(ctx, ramet.PromoteOptions{})))
	equal(t, []string{parent.run("cat from-*"), add(parent, "!")}, []string{"b\nc", before + "!"})
}

func aDrainMovesAll(t *testing.T, fleet *cluster) {
	a, b, c, ctx := fleet.nodes[0], fleet.nodes[1], fleet.nodes[2], bounded(t)
	plain, paused := fleet.boxOn(b, ramet.CreateOptions{History: &ramet.History{}}), fleet.boxOn(b, usual)
	add := plain.remember()
	add(plain, "a")
	paused.remember()(paused, "p")
	paused.pause()
	b.volume("data", 8)
	mounted := c.box(mounting(ramet.Mount{Volume: "data", Path: "/v"}))
	mounted.run("echo one >/v/file; ln -s file /v/link")
	appender := mounted.start(ramet.Command{Line: "exec cat >>/v/log", StdinOpen: true})
	mounted.await("test -e /v/log")
	late := fleet.boxOn(a, usual)
	late.remember()(late, "l")
	must(t, errorOf(late.sandbox.SetMounts(ctx, ramet.Mount{Volume: "data", Path: "/v"})))
	first := fleet.boxOn(b, ramet.CreateOptions{Name: "first", Network: ramet.Network{Link: "net"}})
	first.start(ramet.Command{Line: "echo linked >index.html; python3 -m http.server 8000"})
	second := fleet.boxOn(c, usual)
	must(t, errorOf(second.sandbox.SetNetwork(ctx, ramet.Network{Link: "net"})))
	running := []*box{plain, mounted, late, first, second}
	for _, each := range running {
		equal(t, each.describe().Node, "b")
	}
	deadline := plain.describe().ExpiresAt

	// A command that is running goes on, and its caller notices nothing.
	long := make(chan string, 1)
	go func() {
		result, err := a.Sandbox(plain.sandbox.ID).Run(ctx, "touch begun; echo once; until [ -e go ]; do sleep 0.1; done")
		long <- fmt.Sprint(result.Stdout, result.Outcome, err)
	}()
	plain.await("test -e begun")
	said := c.script("/", "ramet node drain b")
	for _, each := range running {
		now := each.describe()
		contains(t, said, now.ID+"  moved to "+now.Node)
		equal(t, []any{now.State, now.Node != "b"}, []any{ramet.Running, true})
	}
	plain.run("touch go")
	equal(t, <-long, "once\nexited<nil>")
	equal(t, plain.describe().ExpiresAt, deadline)
	fleet.awaitStates("ready", "draining", "ready")
	equal(t, b.box(usual).sandbox.Node != "b", true)

	// Nothing needs the node any more.
	b.kill()
	plain, paused, mounted, second = plain.through(a), paused.through(a), mounted.through(a), second.through(a)
	equal(t, []string{add(plain, "b"), add(paused, "q"), add(late, "m")}, []string{"ab", "pq", "lm"})
	must(t, errorOf(plain.sandbox.Rewind(ctx, 0)))
	plain.fails("test -e go")
	equal(t, late.run("echo two >>/v/link; cat /v/file"), "one\ntwo")
	equal(t, []string{read(t, c.VolumeFiles("data"), "file"), mounted.run("readlink /v/link")}, []string{"one\ntwo\n", "file"})
	second.await("curl -s first:8000 | grep linked")
	b.start()
	must(t, a.UndrainNode(ctx, "b"))

	// Volumes that nothing uses between two drains go along too, and a file that is open stays so.
	late.remove()
	mounted.pause()
	for range 2 {
		nodes, err := a.Nodes(ctx)
		must(t, err)
		home := nodes[slices.IndexFunc(nodes, func(n ramet.Node) bool { return len(n.Volumes) > 0 })].Name
		drained, err := a.DrainNode(ctx, home)
		equal(t, []any{drained.Stayed["volumes default"], err, a.UndrainNode(ctx, home)}, []any{"", nil, nil})
	}
	must(t, mounted.process(appender).Write(ctx, []byte("still open")))
	mounted.await("grep 'still open' /v/log")
	equal(t, mounted.run("cat /v/file; touch /v/new; stat -c %i /v /v/* | sort -u | wc -l"), "one\ntwo\n5")
	must(t, c.DeleteVolume(ctx, "data", true))
	fleet.awaitStates("ready", "ready", "ready")
}

// A request may claim a sandbox for one node while the drain offers it to another.
func requestsRaceADrain(t *testing.T, fleet *cluster) {
	a, b, c, ctx := fleet.nodes[0], fleet.nodes[1], fleet.nodes[2], bounded(t)
	var callers errgroup.Group
	var over atomic.Bool
	boxes := fleet.boxOn(b, usual).fork(3)
	for _, each := range boxes {
		for _, n := range []*node{a, c} {
			callers.Go(func() (err error) {
				for err == nil && !over.Load() {
					_, err = n.Sandbox(each.sandbox.ID).Run(ctx, "sleep 0.2")
				}
				return err
			})
		}
	}
	drained, err := a.DrainNode(ctx, "b")
	over.Store(true)
	equal(t, []any{len(drained.Stayed), err, callers.Wait(), a.UndrainNode(ctx, "b")}, []any{0, nil, nil, nil})
	for _, each := range boxes {
		equal(t, drained.Moved[each.sandbox.ID], each.describe().Node)
	}
	fleet.awaitStates("ready", "ready", "ready")
}

// Both of its sandboxes see the fleet's last place.
func aDrainWaitsForNoRoom(t *testing.T, fleet *cluster) {
	a, b, c, ctx := fleet.nodes[0], fleet.nodes[1], fleet.nodes[2], bounded(t)
	fleet.fill(a, 6)
	fleet.fill(c, 5)
	pair := fleet.fill(b, 2)
	fleet.awaitSandboxes(6, 2, 5)
	drained, err := a.DrainNode(ctx, "b")
	equal(t, []any{len(drained.Moved), len(drained.Stayed), err}, []any{1, 1, nil})
	for _, each := range pair {
		now := each.describe()
		equal(t, []any{now.State, now.Node}, []any{ramet.Running, cmp.Or(drained.Moved[now.ID], "b")})
	}
	must(t, a.UndrainNode(ctx, "b"))
	fleet.awaitStates("ready", "ready", "ready")
}

// isFrozen reports whether a node has a machine, and runs none of that.
func (n *node) isFrozen(machine string) bool {
	for _, root := range cgroupsOf(n.dataDir) {
		v1, _ := os.ReadFile(root + "/sandboxes/" + machine + "/freezer.state")
		v2, _ := os.ReadFile(root + "/sandboxes/" + machine + "/cgroup.events")
		if strings.Contains(string(v1), "FROZEN") || strings.Contains(string(v2), "frozen 1") {
			return true
		}
	}
	return false
}

func aNodeIsLost(t *testing.T, fleet *cluster) {
	a, c, ctx := fleet.nodes[0], fleet.nodes[2], bounded(t)
	paused, resumed, running := fleet.boxOn(c, usual).through(a), fleet.boxOn(c, usual).through(a), fleet.boxOn(c, usual).through(a)
	add := paused.remember()
	resumed.remember()
	add(paused, "a")
	add(resumed, "r")
	paused.pause()
	resumed.pause()
	add(resumed, "u")
	resumed.awaitSave()
	machine := resumed.describe().MachineID
	outcomes := make(chan string, 2)
	go func() {
		result, err := running.sandbox.Run(ctx, "touch one; sleep 1000")
		outcomes <- fmt.Sprint(result.Outcome, err)
	}()
	go func() {
		exit, err := running.sandbox.Stream(ctx, ramet.Command{Line: "echo begun; touch two; sleep 1000"}, ramet.Streams{})
		outcomes <- fmt.Sprint(exit.Outcome, err)
	}()
	running.await("test -e one -a -e two")
	refused(t, a.RemoveNode(ctx, "c", true), ramet.Conflict, "lease holds")

	// Only its server dies, so its sandboxes must be stopped without that.
	c.kill()
	equal(t, add(paused, "b"), "ab")
	equal(t, c.isFrozen(machine), true)
	refused(t, errorOf(resumed.sandbox.Run(ctx, "true")), ramet.StateLost, "its node, c, was lost")
	resumed.resume()
	equal(t, add(resumed, "s"), "rus")
	contains(t, resumed.describe().Notice, "its node, c, was lost")
	equal(t, []string{<-outcomes, <-outcomes}, []string{"sandbox_lost<nil>", "sandbox_lost<nil>"})
	refused(t, errorOf(running.sandbox.Run(ctx, "true")), ramet.SandboxEnded, "(lost): its node, c, was lost")
	fleet.awaitStates("ready", "ready", "lost")
	c.start()
	eventually(t, "it has ended what is no longer its own", func() bool { return !slices.Contains(machinesOf(c.dataDir), machine) })
	equal(t, add(resumed.through(c), "t"), "rust")
}
