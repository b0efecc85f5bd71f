package test

import (
	"archive/tar"
	"cmp"
	"context"
	"os/exec"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"ramet/internal/app/server"
	"ramet/internal/image/builtin"
	ramet "ramet/sdk/go"
)

// busyboxImage has all of BusyBox's programs, and is on the registry of every dockerServer.
const busyboxImage = registryHost + "/busybox"

// dockerServer is a server whose sandboxes can pull from a registry on the tests' internet.
type dockerServer struct {
	*testServer
	internet *internet
	registry *testRegistry
}

func startDockerServer(t *testing.T, adjust ...func(*server.Options)) *dockerServer {
	t.Helper()
	must(t, onHostNetwork(func() error { return errorOf(builtin.Docker.Image(context.Background(), showBuild)) }))
	w := newInternet(t)
	registry := w.serveRegistry()
	// If this first request is challenged, Docker wants a login even for a public image.
	w.web.Handle(registryHost+"/v2/{$}", registry.inner)
	registry.push("busybox", wholeBusybox(t))
	options := func(o *server.Options) {
		w.options(o)
		o.Limits.MemoryMiB = 16384
	}
	s := startServer(t, append([]func(*server.Options){options}, adjust...)...)
	return &dockerServer{testServer: s, internet: w, registry: registry}
}

func wholeBusybox(t *testing.T) v1.Image {
	applets, err := exec.Command("/bin/busybox", "--list").Output()
	must(t, err)
	members := []member{dir("bin"), {Name: "tmp/", Typeflag: tar.TypeDir, Mode: 0o1777}}
	for applet := range strings.FieldsSeq(string(applets)) {
		if applet != "busybox" {
			members = append(members, link(tar.TypeSymlink, "bin/"+applet, "busybox"))
		}
	}
	config := v1.Config{Env: []string{"PATH=/bin"}, Cmd: []string{"sh"}}
	return imageOf(t, config, busybox(t), layerOf(t, tarOf(t, members...)))
}

// dockerBox creates a sandbox from the template docker, unless the options name another.
func (s *dockerServer) dockerBox(options ramet.CreateOptions) *box {
	s.t.Helper()
	options.Template = cmp.Or(options.Template, "docker")
	return s.box(options)
}

// writeFiles takes contents by path.
func (b *box) writeFiles(files map[string]string) {
	b.t.Helper()
	for path, content := range files {
		must(b.t, errorOf(b.files().Write(bounded(b.t), path, []byte(content))))
	}
}

// echoStack has a server that accepts only one connection, and answers each word with all the words so far.
// The client passes words from the pipe "in" to that connection, and the answers to the file "out".
const echoStack = `
services:
  server:
    image: ` + busyboxImage + `
    command: sh /app/server.sh
    volumes: [".:/app"]
    ports: ["8080:80"]
  client:
    image: ` + busyboxImage + `
    command: sh -c 'until nc server 7000 <>/app/in >>/app/out; do sleep 0.1; done'
    volumes: [".:/app"]
`

const echoStackServer = `
httpd -h /app
exec nc -l -p 7000 -e sh -c 'while read word; do words="$words $word"; echo $words; done'
`

// say sends a word through echoStack's connection, and returns the answer as the published port serves it.
func (b *box) say(word string) string {
	b.t.Helper()
	b.run("echo " + word + " >app/in")
	b.await("grep -q " + word + " app/out")
	return b.run("set -o pipefail; curl -fsS localhost:8080/out | tail -n 1")
}

func TestDockerForkKeepsAConnection(t *testing.T) {
	parent := startDockerServer(t).dockerBox(ramet.CreateOptions{})
	equal(t, parent.sandbox.Isolation, isolation)
	parent.writeFiles(map[string]string{"app/compose.yaml": echoStack, "app/server.sh": echoStackServer})
	parent.run("cd app && mkfifo in && docker compose up --detach")
	equal(t, parent.say("before"), "before")

	child := parent.fork(1)[0]
	equal(t, child.say("child"), "before child")
	equal(t, parent.say("parent"), "before parent")
	contains(t, child.run("docker exec app-client-1 wget -qO- http://server/out"), "before child")
}
