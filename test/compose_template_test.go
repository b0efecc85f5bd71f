//go:build docker

package test

import (
	"bytes"
	"context"
	"encoding/base64"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"ramet/internal/app/server"
	"ramet/internal/image/builtin"
	ramet "ramet/sdk/go"
)

// writeTree returns a new directory with some contents, which are by path.
func writeTree(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, content := range files {
		path := filepath.Join(dir, name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		must(t, os.WriteFile(path, []byte(content), 0o644))
	}
	return dir
}

// shopStack has an image that is built, one that is named by its digest, a one-off container and an image that is only pulled.
const shopStack = `
services:
  web:
    build: web
    environment: [GREETING]
    command: sh -c 'cat /proc/sys/kernel/random/uuid >/www/key; echo $$GREETING >/www/greeting; exec httpd -f -h /www'
    volumes: ["./mounted:/www/mounted"]
    ports: ["8080:80"]
    healthcheck: {test: wget -qO- 127.0.0.1/key, interval: 1s}
  seed:
    image: ${PINNED}
    command: sh -c 'wget -qO /mounted/seeded http://web/built'
    volumes: ["./mounted:/mounted"]
    depends_on: {web: {condition: service_healthy}}
  tool:
    image: ` + registryHost + `/tool:v1
    scale: 0
`

func TestDockerComposeTemplate(t *testing.T) {
	s := startDockerServer(t)
	s.registry.push("tool:v1", wholeBusybox(t))
	pinned := imageOf(t, v1.Config{Env: []string{"PATH=/bin"}}, busybox(t), layerOf(t, tarOf(t, file("pinned", "yes"))))
	digest, err := pinned.Digest()
	must(t, err)
	dir := writeTree(t, map[string]string{
		"compose.yaml":   shopStack,
		".env":           "GREETING=hello\nPINNED=" + s.registry.push("pinned", pinned) + "@" + digest.String() + "\n",
		".dockerignore":  ".env\nmounted\n",
		"mounted/page":   "from the context\n",
		"web/Dockerfile": "FROM " + busyboxImage + "\nARG WORD\nRUN mkdir /www; echo $WORD >/www/built\n",
	})
	s.script(dir, "ramet template build shop --build-arg WORD=built")
	contains(t, s.script(dir, "ramet template build shop --build-arg WORD=built --compose compose.yaml --ready-port 8080"), "shop:latest")
	described, err := s.Template(bounded(t), "shop")
	must(t, err)
	equal(t, described.Compose, &ramet.Compose{Files: []string{"compose.yaml"}})
	s.internet.saw("")

	offline := ramet.CreateOptions{Template: "shop", Network: ramet.Network{Disabled: true}}
	first := s.box(offline)
	second := s.box(offline)
	const pages = "for page in greeting mounted/page mounted/seeded; do curl -fsS localhost:8080/$page; done"
	const own = "curl -fsS localhost:8080/key; docker info --format '{{.ID}}'; docker network inspect bridge --format '{{.ID}}'"
	equal(t, first.run(pages), "hello\nfrom the context\nbuilt")
	equal(t, first.run("docker compose ps --format '{{.Name}} {{.Health}}'"), "app-web-1 healthy")
	equal(t, first.run("docker run --rm "+registryHost+"/tool:v1 echo pulled"), "pulled")
	ofSecond := second.run(own)
	for value := range strings.Lines(first.run(own)) {
		equal(t, strings.Contains(ofSecond, value), false)
	}
	// A file that each sandbox had loaded for itself would have another time of change.
	const loadedAt = "sudo sh -c 'stat -c %z /var/lib/docker/image/*/imagedb/content/sha256'"
	equal(t, first.run(loadedAt), second.run(loadedAt))

	first.run("echo changed >mounted/page")
	must(t, errorOf(first.sandbox.Pause(bounded(t), ramet.PauseOptions{FilesOnly: true})))
	equal(t, first.run(pages), "hello\nchanged\nbuilt")
	equal(t, second.run(pages), "hello\nfrom the context\nbuilt")
	equal(t, s.internet.saw(registryHost), nil)
}

func TestDockerComposeTemplateOfAWebAppWithDatabases(t *testing.T) {
	s := startDockerServer(t)
	s.pushStack()
	s.script(writeTree(t, map[string]string{"compose.yaml": textOf(t, stackFile)}), "ramet template build app")
	s.internet.saw("")

	first := s.box(ramet.CreateOptions{Template: "app"})
	second := s.box(ramet.CreateOptions{Template: "app"})
	ofFirst := first.inspectSnapshot()
	added := second.inspectSnapshot().diskBytesAddedTo(ofFirst)
	t.Logf("the first sandbox stores %d MiB, and the second adds %d MiB", ofFirst.diskBytes>>20, added>>20)
	atMost(t, "bytes that a second sandbox adds to the disk's layers", added, ofFirst.diskBytes/3)

	first.loadStack("first")
	second.loadStack("second")
	equal(t, first.stackWriters(), []string{"first"})
	equal(t, second.stackWriters(), []string{"second"})
	equal(t, s.internet.saw(registryHost), nil)
}

func TestDockerComposeTemplateSaysWhyItFails(t *testing.T) {
	s := startDockerServer(t)
	build := func(service string, options ramet.BuildOptions) error {
		text := "services: {web: {image: " + busyboxImage + ", " + service + "}}"
		options.Context = bytes.NewReader(tarOf(t, file("compose.yaml", text)))
		options.Compose = &ramet.Compose{}
		return errorOf(s.Build(bounded(t), "broken", options))
	}

	err := build(`command: "sh -c 'echo no database; exit 3'"`, ramet.BuildOptions{})
	refused(t, err, ramet.InvalidArgument, "app-web-1 has ended with code 3")
	contains(t, err.Error(), "| no database")

	err = build(`command: sleep 999, healthcheck: {test: "echo too slow; false", interval: 1s, retries: 1}`, ramet.BuildOptions{})
	refused(t, err, ramet.InvalidArgument, "app-web-1 is unhealthy")
	contains(t, err.Error(), "too slow")

	refused(t, build("imge: typo", ramet.BuildOptions{}), ramet.InvalidArgument, "imge")
	refused(t, build("command: sleep 9", ramet.BuildOptions{Network: only("ok.test")}), ramet.InvalidArgument, registryHost)
	refused(t, build("command: sleep 9", ramet.BuildOptions{From: "template:base"}), ramet.InvalidArgument, "FROM template:docker")
	refused(t, errorOf(s.Build(bounded(t), "broken", ramet.BuildOptions{Compose: &ramet.Compose{}})), ramet.InvalidArgument, "needs a context")
	refused(t, errorOf(s.Template(bounded(t), "broken")), ramet.NotFound, "broken")
}

func TestDockerComposeTemplateKeepsNoLoginAndComesBackFromABackup(t *testing.T) {
	must(t, onHostNetwork(func() error { return errorOf(builtin.Docker.Image(context.Background(), showBuild)) }))
	w := newInternet(t)
	image := w.serveRegistry().push("private/app", wholeBusybox(t))
	login := base64.StdEncoding.EncodeToString([]byte("team:s3cret"))
	work := writeTree(t, map[string]string{
		"app/compose.yaml": "services: {web: {image: " + image + ", command: sleep 9999}}",
		"config.json":      `{"auths": {"` + registryHost + `": {"auth": "` + login + `"}}}`,
	})

	t.Run("build", func(t *testing.T) {
		s := startServerProcess(t, w.flags()...)
		s.script(work, "DOCKER_CONFIG=. ramet template build private app --registry-login "+registryHost)
		s.script(work, "ramet template logs private >log; ramet backup whole")
		equal(t, s.script(work, "! grep -l -e s3cret -e "+login+" log "+s.dataDir+"/images/*-*"), "")
	})

	w.saw("")
	s := startServerProcess(t)
	s.kill()
	s.script(work, "rm -r "+s.dataDir+"; ramet restore whole --data "+s.dataDir)
	s.startProcess()
	equal(t, s.script(work, "ramet run --template private -- docker compose ps --format '{{.State}}'"), "running")
	equal(t, w.saw(registryHost), nil)
}

func TestDockerRunsInADerivedTemplateAndAfterABootOnFiles(t *testing.T) {
	registry := httptest.NewUnstartedServer(nil)
	defer registry.Close()
	_, port, _ := strings.Cut(registry.Listener.Addr().String(), ":")
	s := startDockerServer(t, func(o *server.Options) { o.Network.Ceiling.Open = []string{"host.internal:" + port} })
	registry.Config.Handler = s.registry.inner
	registry.Start()
	dir := writeTree(t, map[string]string{"Dockerfile": "FROM template:docker\nRUN sudo mkdir /run/mine && ! docker version\n"})
	s.script(dir, "ramet template build mine --start 'docker version >/tmp/seen' --ready-command 'grep -q Server /tmp/seen'")

	b := s.box(ramet.CreateOptions{Template: "mine"})
	b.run("test -d /run/mine && docker pull host.internal:" + port + "/busybox")
	b.run("docker run --detach --restart always --name kept host.internal:" + port + "/busybox sleep 9999")
	b.snapshot("trusted")
	const inKept = "docker exec kept echo up"
	fromFiles := s.box(ramet.CreateOptions{Snapshot: "trusted", FilesOnly: true})
	equal(t, fromFiles.run(inKept), "up")

	fromFiles.run(`echo '{"labels": ["my=label"], "insecure-registries": []}' | sudo tee /etc/docker/daemon.json`)
	fromFiles.run("docker rm --force kept; sudo /run/ramet-docker restart")
	equal(t, fromFiles.run("docker info --format '{{.Labels}}'"), "[my=label]")

	grade := "ramet grade --path /home/user/x trusted " + b.sandbox.ID + " '" + inKept + "'"
	contains(t, s.script("/", "! "+grade), "permission denied")
	contains(t, s.script("/", grade+" --user root"), "up")
}
