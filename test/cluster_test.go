package test

import (
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"

	ramet "ramet/sdk/go"
	"ramet/test/services"
)

// host is a network namespace on the test's bridge.
type host struct {
	address string
	within  func(func() error) error
}

var loopback = &host{"127.0.0.1", services.Here}

// cluster is a fleet whose nodes, database and bucket each have a host of their own.
type cluster struct {
	t *testing.T
	engines
	databaseHost, bucketHost *host
	hosts                    []*host
	nodes                    []*node
}

type node struct {
	*testServer
	*host
	name  string
	flags []string
}

func (n *node) start() { n.startProcess(n.flags...) }

func newBridge(t *testing.T) {
	must(t, ip("link add fleet type bridge", "addr add 10.77.0.1/24 dev fleet", "link set fleet up"))
	t.Cleanup(func() { must(t, ip("link del fleet")) })
}

// newCluster has no node yet.
func newCluster(t *testing.T) *cluster {
	c := &cluster{t: t}
	newBridge(t)
	c.databaseHost, c.bucketHost = c.newHost(), c.newHost()
	c.engines = startEngines(t, c.databaseHost, c.bucketHost)
	return c
}

// startCluster starts the nodes a, b and c.
func startCluster(t *testing.T, flags ...string) (_ *cluster, a, b, c *node) {
	fleet := newCluster(t)
	for _, name := range []string{"a", "b", "c"} {
		fleet.addNode(name, flags...).start()
	}
	fleet.awaitStates("ready", "ready", "ready")
	fleet.awaitBase(t)
	return fleet, fleet.nodes[0], fleet.nodes[1], fleet.nodes[2]
}

func (c *cluster) newHost() *host {
	namespace, number := newNamespace(c.t), len(c.hosts)+2
	h := &host{fmt.Sprint("10.77.0.", number), func(run func() error) error { return inNamespace(namespace, run) }}
	must(c.t, ip(fmt.Sprintf("link add host%d master fleet up type veth peer name eth0 netns /proc/%d/fd/%d", number, os.Getpid(), namespace)))
	c.t.Cleanup(func() { must(c.t, ip(fmt.Sprint("link del host", number))) })
	must(c.t, h.within(func() error { return ip("link set lo up", "addr add "+h.address+"/24 dev eth0", "link set eth0 up") }))
	c.hosts = append(c.hosts, h)
	return h
}

// addNode does not start it.
func (c *cluster) addNode(name string, flags ...string) *node {
	h := c.newHost()
	n := &node{testServer: newTestServer(c.t), host: h, name: name}
	n.testServer.within = h.within
	n.flags = slices.Concat(c.flags(name, h.address+":7071", lease), []string{"--listen", h.address + ":7070", "--node-address", "[" + h.address + "]:7071"}, flags)
	c.nodes = append(c.nodes, n)
	c.t.Cleanup(func() {
		if n == c.nodes[len(c.nodes)-1] {
			c.empty()
		}
	})
	return n
}

// empty deletes all that is left, and stops the nodes. It first starts the nodes that are down, so that they end their machines.
func (c *cluster) empty() {
	for _, n := range c.nodes {
		if n.stop == nil && n.Client != nil {
			n.start()
		}
	}
	for _, n := range slices.Backward(c.nodes) {
		if n.stop != nil {
			n.shutDown()
			break
		}
	}
	for _, n := range c.nodes {
		if n.Client != nil {
			n.Close()
		}
		if n.stop != nil {
			n.stopNow()
		}
	}
}

func (c *cluster) node(name string) *node {
	return c.nodes[slices.IndexFunc(c.nodes, func(n *node) bool { return n.name == name })]
}

// awaitStates waits until each running node says so of all.
func (c *cluster) awaitStates(states ...string) {
	c.t.Helper()
	for i, n := range c.nodes {
		if n.stop == nil || states[i] == "lost" {
			continue
		}
		eventually(c.t, fmt.Sprint("the nodes are ", states), func() bool {
			nodes, _ := n.Nodes(bounded(c.t))
			return slices.EqualFunc(nodes, states, func(n ramet.Node, state string) bool { return n.State == state })
		})
	}
}

// drop has the packets from one host to some others vanish, until heal is called.
func (c *cluster) drop(from *host, to ...*host) (heal func()) {
	each := func(format string) {
		for _, other := range to {
			must(c.t, from.within(func() error { return ip(fmt.Sprintf(format, other.address)) }))
		}
	}
	each("neigh replace %s dev eth0 lladdr 02:00:00:00:00:00 nud permanent")
	heal = sync.OnceFunc(func() { each("neigh del %s dev eth0") })
	c.t.Cleanup(heal)
	return heal
}

// isolate cuts a host off from all but the test.
func (c *cluster) isolate(h *host) (heal func()) {
	return c.drop(h, slices.DeleteFunc(slices.Clone(c.hosts), func(other *host) bool { return other == h })...)
}

// boxOn makes a sandbox that runs on a node, which has room and so keeps it.
func (c *cluster) boxOn(n *node, options ramet.CreateOptions) (b *box) {
	c.t.Helper()
	eventually(c.t, "node "+n.name+" keeps a sandbox", func() bool {
		if b = n.box(options); b.sandbox.Node != n.name {
			b.remove()
		}
		return b.sandbox.Node == n.name
	})
	return b
}

// fill puts some sandboxes on a node. Those that were deleted just before hold its room for a moment, and a fork then spills.
func (c *cluster) fill(n *node, count int) []*box {
	c.t.Helper()
	boxes := []*box{c.boxOn(n, usual)}
	eventually(c.t, "node "+n.name+" keeps the forks", func() bool {
		for len(boxes) < count {
			child := boxes[0].fork(1)[0]
			if child.sandbox.Node != n.name {
				child.remove()
				return false
			}
			boxes = append(boxes, child)
		}
		return true
	})
	return boxes
}

// awaitSandboxes waits until the nodes have reported that they hold so many.
func (c *cluster) awaitSandboxes(counts ...int) {
	c.t.Helper()
	eventually(c.t, fmt.Sprint("the nodes hold ", counts), func() bool {
		nodes, _ := c.nodes[0].Nodes(bounded(c.t))
		return slices.EqualFunc(nodes, counts, func(n ramet.Node, count int) bool { return n.Sandboxes == count })
	})
}

// through returns the same sandbox, as a caller of another node has it.
func (b *box) through(n *node) *box {
	return &box{t: b.t, server: n.testServer, sandbox: n.Sandbox(b.sandbox.ID)}
}
