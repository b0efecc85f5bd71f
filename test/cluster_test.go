package test

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"ramet/internal/chunk"
	"ramet/internal/depot"
	"ramet/internal/fleet"
	"ramet/internal/server"
	ramet "ramet/sdk/go"
	"ramet/test/services"
)

const fleetSecret = "the same on all nodes, and of 32 characters or more"

// lease is short for a test, and long for a busy host.
const lease = 8 * time.Second

// engines are a fleet's database and bucket.
type engines struct{ database, bucket *services.Service }

func startEngines(t *testing.T, database, bucket *host) engines {
	useS3Keys(t)
	t.Setenv("RAMET_SECRETS_KEY", fleetSecret)
	e := engines{bucket: services.S3(t, bucket.address, bucket.within), database: services.Postgres(t, database.address, database.within)}
	e.database.Await()
	e.bucket.Await()
	return e
}

func (e engines) flags(name, address string, lease time.Duration) []string {
	return []string{
		"--database", e.database.URL, "--bucket", "s3://" + services.Bucket + "/fleet", "--bucket-endpoint", e.bucket.URL, "--bucket-grace", (2 * lease).String(),
		"--node-name", name, "--node-listen", address, "--lease", lease.String(),
	}
}

// query returns a column.
func (e engines) query(t *testing.T, sql string) []string {
	t.Helper()
	conn, err := pgx.Connect(bounded(t), e.database.URL)
	must(t, err)
	defer conn.Close(bounded(t)) //nolint:errcheck // It was only read.
	rows, _ := conn.Query(bounded(t), sql, pgx.QueryExecModeSimpleProtocol)
	column, err := pgx.CollectRows(rows, pgx.RowTo[string])
	must(t, err)
	return column
}

// awaitBase keeps a second node from storing the same image at the same time.
func (e engines) awaitBase(t *testing.T) {
	for deadline := time.Now().Add(5 * patience); len(e.query(t, `SELECT name FROM bundles WHERE name LIKE 'images/%'`)) == 0; time.Sleep(200 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the base template is not shared")
		}
	}
}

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

// through returns the same sandbox, as a caller of another node has it.
func (b *box) through(n *node) *box {
	return &box{t: b.t, server: n.testServer, sandbox: n.Sandbox(b.sandbox.ID)}
}

// onFleet has the tests of one server run against a fleet: the server is its node "back", and all requests go to one that takes no sandbox.
var onFleet = os.Getenv("RAMET_TEST_FLEET") != ""

func byFleet[Value any](alone, inFleet Value) Value {
	if onFleet {
		return inFleet
	}
	return alone
}

// front is that node. Its methods do nothing if it is nil.
type front struct {
	engines
	node *testServer
}

func newServerUnderTest(t *testing.T) *testServer {
	if !onFleet {
		return newTestServer(t)
	}
	f := &front{engines: startEngines(t, loopback, loopback), node: newTestServer(t)}
	f.node.startProcess(append(f.engines.flags("front", "127.0.0.1:0", patience), "--pool", "0")...)
	must(t, errorOf(f.node.DrainNode(bounded(t), "front")))
	t.Cleanup(f.node.stopNow)
	s := newTestServer(t)
	s.behind = f
	return s
}

func (f *front) domain() string { return strings.Replace(f.node.url, "127.0.0.1", "localhost", 1) }

func (f *front) flags(own []string) []string {
	if f == nil {
		return own
	}
	return slices.Concat(f.engines.flags("back", "127.0.0.1:0", patience), []string{"--domain", f.domain()}, own)
}

func (f *front) adjust(o *server.Options) {
	if f != nil {
		o.SecretsKey, o.Domain = fleetSecret, cmp.Or(o.Domain, f.domain())
		o.Fleet = fleet.Options{Database: f.database.URL, Name: "back", Listen: "127.0.0.1:0", Lease: patience}
		o.Bucket = depot.Options{
			Location: "s3://" + services.Bucket + "/fleet", Grace: time.Hour,
			S3: chunk.S3Options{Endpoint: f.bucket.URL, AccessKey: services.AccessKey, SecretKey: services.SecretKey},
		}
	}
}

// sees reports whether it would send a create to the server that has logged something.
func (f *front) sees(log string) bool {
	if f == nil {
		return true
	}
	nodes, _ := f.node.Nodes(context.Background())
	return strings.Contains(log, "ready") && len(nodes) == 2 && nodes[0].State == "ready"
}

// storedRecords returns all that a server's database has.
func (s *testServer) storedRecords() string {
	if s.behind != nil {
		return s.script("/", tools+"/postgresql/bin/pg_dump '"+s.behind.database.URL+"'")
	}
	return s.script(s.dataDir, "cat ramet.db ramet.db-wal")
}
