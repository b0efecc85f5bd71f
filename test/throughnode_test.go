package test

import (
	"cmp"
	"context"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"ramet/internal/app/server"
	"ramet/internal/fleet"
	"ramet/internal/storage/chunkstore"
	"ramet/internal/storage/sharedstore"
	"ramet/test/services"
)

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
	f.node.startProcess(append(f.engines.flags("front", "127.0.0.1:0", patience), "--pool", "0", "--e2b-public-ports")...)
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
	return slices.Concat(f.engines.flags("back", "127.0.0.1:0", patience), []string{"--domain", f.domain(), "--e2b-public-ports"}, own)
}

func (f *front) adjust(o *server.Options) {
	if f != nil {
		o.SecretsKey, o.Domain = fleetSecret, cmp.Or(o.Domain, f.domain())
		o.E2BPublicPorts = true // A fleet counts as reachable from other machines.
		o.Fleet = fleet.Options{Database: f.database.URL, Name: "back", Listen: "127.0.0.1:0", Lease: patience}
		o.Bucket = sharedstore.Options{
			Location: "s3://" + services.Bucket + "/fleet", Grace: time.Hour,
			S3: chunkstore.S3Options{Endpoint: f.bucket.URL, AccessKey: services.AccessKey, SecretKey: services.SecretKey},
		}
	}
}

// sees reports whether it would send a create to the server that has logged something.
func (f *front) sees(log string) bool {
	if f == nil {
		return true
	}
	defer f.node.Close() // Its connection would count as the other server's leak.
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
