//go:build microvm

package test

import (
	"context"
	"testing"

	"ramet/internal/image/builtin"
	ramet "ramet/sdk/go"
)

const composeFile = `version: "3"
services:
  web:
    build: .
    command: sh -c 'mkdir /www; cp /built /www/page; exec httpd -f -h /www'
    ports: ["8080:80"]
  client:
    build: .
    command: sleep 100000
`

func TestDockerTemplate(t *testing.T) {
	must(t, onHostNetwork(func() error { return errorOf(builtin.Docker.Image(context.Background(), showBuild)) }))
	w := newInternet(t)
	composeLimit := map[string]string{"COMPOSE_HTTP_TIMEOUT": itoa(int(patience.Seconds()))}
	b := startServer(t, w.options).box(ramet.CreateOptions{Template: "docker", Env: composeLimit})
	equal(t, b.sandbox.Isolation, "microvm")
	for name, content := range map[string]string{
		"app/busybox":            string(readFile(t, "/bin/busybox")),
		"app/docker-compose.yml": composeFile,
		"app/Dockerfile":         "FROM scratch\nCOPY busybox /bin/\nRUN [\"/bin/busybox\", \"--install\", \"-s\", \"/bin\"]\nRUN echo first >/built\n",
	} {
		must(t, errorOf(b.files().Write(bounded(t), name, []byte(content))))
	}
	b.run("cd app; chmod +x busybox; docker compose up --build --detach")
	b.await("curl -f localhost:8080/page")
	contains(t, b.run("cat /proc/$(pgrep -x httpd)/cgroup"), "/commands/")

	child := b.fork(1)[0]
	child.run("docker exec app_web_1 sh -c 'echo forked >>/www/page'")
	const fromTheClient = "docker exec app_client_1 wget -qO- http://web/page"
	equal(t, []string{b.run(fromTheClient), child.run(fromTheClient)}, []string{"first", "first\nforked"})
	child.run("docker exec app_client_1 wget -qO- http://ok.test/")
	child.run("cd app; sed -i s/first/second/ Dockerfile; docker compose up --build --detach --timeout 1 web")
	child.pause()
	child.await("curl -f localhost:8080/page")
	equal(t, []string{b.run("curl localhost:8080/page"), child.run("curl localhost:8080/page")}, []string{"first", "second"})
}
