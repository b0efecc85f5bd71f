//go:build docker

package test

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	ramet "ramet/sdk/go"
)

// stackFile is the Compose file of a web app with PostgreSQL and Redis. The app's routes are described in web.py beside it.
const stackFile = "../internal/app/bench/stack/compose.yaml"

// stackSize has room for the stack and its images.
var stackSize = ramet.CreateOptions{CPUs: 2, MemoryMiB: 2048}

// pushStack serves the images that stackFile names.
func (s *dockerServer) pushStack() {
	s.t.Helper()
	for _, repository := range []string{"postgres", "redis", "web"} {
		tag, err := name.NewTag(registryHost + "/" + repository)
		must(s.t, err)
		image, err := tarball.ImageFromPath(tools+"/stack/images.tar", &tag)
		must(s.t, err)
		s.registry.push(repository, image)
	}
}

// startStack pulls the images, and returns when all three services are healthy.
func (b *box) startStack() {
	b.t.Helper()
	b.writeFiles(map[string]string{"compose.yaml": textOf(b.t, stackFile)})
	b.run("docker compose pull --quiet")
	b.run("docker compose up --wait")
}

// askStack calls the web app by its port URL.
func (b *box) askStack(method, path string, answer any) {
	b.t.Helper()
	v := b.visit(8000, nil)
	response := v.open(method, path, nil, v.token()...)
	body, err := io.ReadAll(response.Body)
	must(b.t, err)
	if response.StatusCode != http.StatusOK {
		b.t.Fatalf("%s %s: %s: %s", method, path, response.Status, body)
	}
	must(b.t, json.Unmarshal(body, answer))
}

// stackConnections is what the databases call the web app's connections. A new connection would get another number.
type stackConnections struct{ Postgres, Redis int }

func (b *box) stackConnections() (connections stackConnections) {
	b.t.Helper()
	b.askStack("GET", "/", &connections)
	return connections
}

// stackRows returns the number of rows by writer, on which both databases must agree.
func (b *box) stackRows() map[string]int {
	b.t.Helper()
	var rows struct{ Postgres, Redis map[string]int }
	b.askStack("GET", "/rows", &rows)
	equal(b.t, rows.Redis, rows.Postgres)
	return rows.Postgres
}

func (b *box) stackWriters() []string {
	b.t.Helper()
	return slices.Sorted(maps.Keys(b.stackRows()))
}

// loadStack has the web app write rows under a name from now on, and waits for some of them.
func (b *box) loadStack(writer string) {
	b.t.Helper()
	b.askStack("PUT", "/load/"+writer, new(any))
	b.awaitMoreRows(writer)
}

func (b *box) awaitMoreRows(writer string) {
	b.t.Helper()
	wanted := b.stackRows()[writer] + 20
	eventually(b.t, writer+" writes more rows", func() bool { return b.stackRows()[writer] >= wanted })
}

func (b *box) stopLoad() {
	b.t.Helper()
	b.askStack("DELETE", "/load", new(any))
}

// TestDockerStack starts one stack, and gives most of its subtests a sandbox from a snapshot of it.
func TestDockerStack(t *testing.T) {
	s := startDockerServer(t)
	s.pushStack()
	b := s.dockerBox(stackSize)
	b.startStack()
	b.loadStack("first")
	b.stopLoad()
	original := b.stackConnections()
	started := b.snapshot("")

	for _, step := range []struct {
		name string
		test func(*testing.T, *box)
	}{
		{"five forks under load", testStackForks},
		{"pause under load", testStackPause},
		{"snapshot under load", testStackSnapshot},
		{"steps and rewind", testStackRewind},
	} {
		t.Run(step.name, func(t *testing.T) {
			fresh := s.box(ramet.CreateOptions{Snapshot: started.ID})
			fresh.t = t
			defer fresh.remove()
			step.test(t, fresh)
			equal(t, fresh.stackConnections(), original)
		})
	}

	t.Run("down and up", func(t *testing.T) {
		b.t = t
		rows := b.stackRows()
		b.run("docker compose down")
		equal(t, b.run("docker ps --all --quiet; docker network ls --quiet --filter name=stack"), "")
		equal(t, b.curl("localhost:8000"), notConnected)
		b.run("docker compose up --wait db")
		equal(t, b.countRows("first"), rows["first"])
		b.run("docker compose down --volumes")
		equal(t, b.run("docker volume ls --quiet --filter name=stack"), "")
	})
}

// countRows asks PostgreSQL over a new connection.
func (b *box) countRows(writer string) (count int) {
	b.t.Helper()
	query := fmt.Sprintf("SELECT count(*) FROM rows WHERE writer = '%s'", writer)
	output := b.run(`docker compose exec db psql -At --username postgres --command "` + query + `"`)
	must(b.t, json.Unmarshal([]byte(output), &count))
	return count
}

func testStackForks(t *testing.T, parent *box) {
	original := parent.stackConnections()
	parent.loadStack("shared")
	beforeFork := parent.stackRows()["shared"]
	children := parent.fork(5)
	copies := append([]*box{parent}, children...)
	for i, b := range copies {
		b.awaitMoreRows("shared")
		b.loadStack(fmt.Sprint("copy", i))
		b.stopLoad()
	}
	for i, b := range copies {
		own := fmt.Sprint("copy", i)
		equal(t, b.stackWriters(), []string{own, "first", "shared"})
		equal(t, b.stackRows()["shared"] > beforeFork, true)
		equal(t, b.stackConnections(), original)
	}
	last := children[4]
	equal(t, last.countRows("copy5"), last.stackRows()["copy5"])
	equal(t, last.run("docker compose ps --format '{{.Service}} {{.Health}}'"), "cache healthy\ndb healthy\nweb healthy")
	for _, child := range children {
		child.remove()
	}
}

func testStackPause(t *testing.T, b *box) {
	b.loadStack("paused")
	for range 3 {
		b.pause()
		must(t, errorOf(b.sandbox.Resume(bounded(t), ramet.ResumeOptions{})))
		b.awaitMoreRows("paused")
	}
	b.stopLoad()
	equal(t, b.countRows("paused"), b.stackRows()["paused"])
}

func testStackSnapshot(t *testing.T, b *box) {
	b.loadStack("before")
	taken := b.snapshot("")
	b.loadStack("after")
	must(t, errorOf(b.sandbox.RollBack(bounded(t), taken.ID)))
	b.awaitMoreRows("before")
	equal(t, b.stackWriters(), []string{"before", "first"})
}

func testStackRewind(t *testing.T, source *box) {
	b := source.server.box(ramet.CreateOptions{Snapshot: source.snapshot("").ID, History: &ramet.History{}})
	b.t = t
	defer b.remove()
	b.loadStack("kept")
	b.run("echo a step")
	steps, err := b.sandbox.Steps(bounded(t))
	must(t, err)
	b.loadStack("undone")
	b.run("docker compose down --volumes")

	must(t, errorOf(b.sandbox.Rewind(bounded(t), steps[len(steps)-1].Number)))
	b.awaitMoreRows("kept")
	equal(t, b.stackWriters(), []string{"first", "kept"})
	equal(t, b.stackConnections(), source.stackConnections())
}
