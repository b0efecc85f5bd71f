//go:build docker

package test

import (
	"strings"
	"testing"

	ramet "ramet/sdk/go"
)

// TestDockerCommands gives each subtest the same sandbox, with no containers and with the image's name in $IMAGE.
func TestDockerCommands(t *testing.T) {
	s := startDockerServer(t)
	b := s.dockerBox(ramet.CreateOptions{Env: map[string]string{"IMAGE": busyboxImage}})
	equal(t, b.run("whoami; docker pull --quiet $IMAGE"), "user\n"+busyboxImage+":latest")
	for _, each := range []struct {
		name string
		test func(*testing.T, *box)
	}{
		{"run", testDockerRun},
		{"exec", testDockerExec},
		{"terminal", testDockerTerminal},
		{"logs", testDockerLogs},
		{"cp", testDockerCopy},
		{"volumes", testDockerVolumes},
		{"bind mounts", testDockerBindMounts},
		{"names", testDockerNames},
		{"published ports", testDockerPorts},
		{"health checks", testDockerHealth},
		{"restart policies", testDockerRestarts},
		{"stop and pause", testDockerStop},
		{"commit, save and push", testDockerImages},
	} {
		t.Run(each.name, func(t *testing.T) {
			b.t = t
			defer b.run("docker ps --all --quiet | xargs -r docker rm --force")
			each.test(t, b)
		})
	}
}

func testDockerRun(t *testing.T, b *box) {
	result := b.exec(ramet.Command{Line: `echo in | docker run --rm -i $IMAGE sh -c 'cat; echo $$ >&2; exit 3'`})
	equal(t, []any{result.Stdout, result.Stderr, result.ExitCode}, []any{"in\n", "1\n", 3})
	equal(t, b.run(`docker run --rm -u app -w /tmp -e A=b -h own $IMAGE sh -c 'echo $(id -u) $PWD $A $(hostname)'`), "1234 /tmp b own")
	equal(t, b.run(`docker run --rm --init $IMAGE cat /proc/1/comm`), "docker-init")
	contains(t, b.run(`docker run --rm --read-only --tmpfs /run $IMAGE sh -c 'touch /run/a && ! touch /a 2>&1'`), "Read-only file system")
	equal(t, b.exec(ramet.Command{Line: "docker run --rm $IMAGE missing"}).ExitCode, 127)
}

func testDockerExec(t *testing.T, b *box) {
	b.run("docker run -d --name box $IMAGE sleep 10000")
	equal(t, b.run("docker exec box cat /proc/1/comm"), "sleep")
	equal(t, b.run("echo in | docker exec -i -u app box sh -c 'cat; id -u'"), "in\n1234")
	equal(t, b.exec(ramet.Command{Line: "docker exec box sh -c 'exit 5'"}).ExitCode, 5)
	contains(t, b.run("docker top box"), "sleep 10000")
	// The command "docker stats" prints what it has after two seconds, so the test asks the daemon.
	stats := b.run("curl -sS --unix-socket /run/docker.sock 'localhost/containers/box/stats?stream=false&one-shot=true'")
	contains(t, stats, `"pids_stats":{"current":1,`)
}

func testDockerTerminal(t *testing.T, b *box) {
	contains(t, b.run("docker run --rm -t $IMAGE tty"), "/dev/pts/0")
	b.run("docker run -d --name box $IMAGE sleep 10000")
	shell := b.start(ramet.Command{Line: "docker exec -it box sh", PTY: &ramet.TerminalSize{Rows: 31, Columns: 97}})
	typeIn := func(text string) { must(t, b.process(shell).Write(bounded(t), []byte(text))) }
	b.awaitOutput(shell, "/ # ")
	typeIn(`until [ "$(stty size)" != "0 0" ]; do sleep 0.1; done; stty size` + "\n")
	b.awaitOutput(shell, "31 97")

	b.pause()
	typeIn("sleep 20000\n")
	b.await("pgrep -fx 'sleep 20000'")
	typeIn("\x03")
	b.await("! pgrep -fx 'sleep 20000'")
	typeIn("exit 7\n")
	equal(t, b.finish(shell).ExitCode, 7)
}

func testDockerLogs(t *testing.T, b *box) {
	b.run("docker run -d --name box $IMAGE sh -c 'echo out; echo err >&2; until [ -e /go ]; do sleep 0.1; done; echo last'")
	follower := b.start(ramet.Command{Line: "docker logs --follow box"})
	b.awaitOutput(follower, "out")
	b.pause()
	b.run("docker exec -d box touch /go")
	result := b.finish(follower)
	equal(t, []string{result.Stdout, result.Stderr}, []string{"out\nlast\n", "err\n"})
	equal(t, b.run("docker logs --tail 1 box"), "last")
}

func testDockerCopy(t *testing.T, b *box) {
	b.run("mkdir -p sent/sub; echo data >sent/sub/file; ln -s sub/file sent/link")
	b.run("docker run -d --name box $IMAGE sleep 10000")
	b.run("docker cp sent box:/tmp/")
	equal(t, b.run("docker exec box sh -c 'cat /tmp/sent/link; echo more >>/tmp/sent/link'"), "data")
	b.run("docker kill box; docker cp box:/tmp/sent received")
	equal(t, b.run("readlink received/link; cat received/link"), "sub/file\ndata\nmore")
}

func testDockerVolumes(t *testing.T, b *box) {
	b.run("docker run --rm -v kept:/data $IMAGE sh -c 'echo data >/data/file'")
	equal(t, b.run("docker run --rm -v kept:/elsewhere:ro $IMAGE cat /elsewhere/file"), "data")
	// A new volume begins with what the image has at its path.
	contains(t, b.run("docker run --rm -v filled:/etc $IMAGE cat /etc/group"), "staff")
	b.run("docker volume rm kept filled")
	equal(t, b.run("docker run --rm -v kept:/data $IMAGE ls /data"), "")
}

func testDockerBindMounts(t *testing.T, b *box) {
	b.run("mkdir bound; echo one >single")
	b.run("docker run -d --name box -v ./bound:/rw -v ./bound:/ro:ro -v ./single:/single $IMAGE sleep 10000")
	b.pause()
	b.run("echo outside >bound/file; echo two >>single")
	equal(t, b.run("docker exec box sh -c 'cat /ro/file /single; echo inside >>/rw/file'"), "outside\none\ntwo")
	equal(t, b.run("cat bound/file"), "outside\ninside")
	contains(t, b.exec(ramet.Command{Line: "docker exec box touch /ro/new"}).Stderr, "Read-only file system")
}

// serveHostname is the rest of a "docker run" whose container serves its host name on port 80.
const serveHostname = " $IMAGE sh -c 'hostname >/tmp/index.html; exec httpd -f -h /tmp'"

func testDockerNames(t *testing.T, b *box) {
	b.run("docker network create named")
	b.run("docker run -d --network named --name web --network-alias alias -h served" + serveHostname)
	b.run("docker run -d --network named --name client $IMAGE sleep 10000")
	b.await("docker exec client wget -qO- http://web/")
	equal(t, b.run("docker exec client wget -qO- http://alias/"), "served")
	equal(t, b.run("docker exec client wget -qO- http://ok.test/"), "ok.test at "+siteA)
	b.run("docker network disconnect named web")
	contains(t, b.exec(ramet.Command{Line: "docker exec client wget -qO- http://web/"}).Stderr, "bad address")
}

func testDockerPorts(t *testing.T, b *box) {
	b.run("docker run -d --name box -p 8080:80 -p 127.0.0.1::80 -h served" + serveHostname)
	b.await("curl -f localhost:8080")
	equal(t, b.curl("$(docker port box 80 | grep ^127.0.0.1)"), "served")
	v := b.visit(8080, nil)
	equal(t, v.get("/", v.token()...), "200 served")
	contains(t, b.exec(ramet.Command{Line: "docker run -d -p 8080:80 $IMAGE true"}).Stderr, "port is already allocated")
	b.run("docker rm --force box")
	equal(t, b.curl("localhost:8080"), notConnected)
}

func testDockerHealth(_ *testing.T, b *box) {
	const health = "docker inspect --format '{{.State.Health.Status}}' box | grep -x "
	b.run("docker run -d --name box --health-cmd 'test -e /well' --health-interval 500ms --health-retries 1 $IMAGE sleep 10000")
	b.await(health + "unhealthy")
	b.pause()
	b.run("docker exec box touch /well")
	b.await(health + "healthy")
}

func testDockerRestarts(t *testing.T, b *box) {
	b.run("docker run -d --name failing --restart on-failure:2 $IMAGE sh -c 'echo ran; exit 1'")
	b.await("docker inspect --format '{{.State.Status}} {{.RestartCount}}' failing | grep -x 'exited 2'")
	equal(t, b.run("docker logs failing"), "ran\nran\nran")

	b.run("docker run -d --name always --restart always $IMAGE sleep 10000")
	b.run("sudo kill -KILL $(docker inspect --format '{{.State.Pid}}' always)")
	b.await("docker inspect --format '{{.State.Status}} {{.RestartCount}}' always | grep -x 'running 1'")
}

func testDockerStop(t *testing.T, b *box) {
	// The first process of a container gets only the signals that it handles.
	b.run("docker run -d --name deaf $IMAGE sleep 10000")
	equal(t, b.run("docker stop --time 1 deaf; docker wait deaf"), "deaf\n137")

	b.run(`docker run -d --name box $IMAGE sh -c 'trap "exit 4" TERM; echo ready; while sleep 0.1; do :; done'`)
	b.await("docker logs box | grep ready")
	equal(t, b.run("docker pause box; docker inspect --format '{{.State.Status}}' box"), "box\npaused")
	b.run("docker unpause box")
	equal(t, b.run("docker stop --time 100 box; docker wait box"), "box\n4")
}

func testDockerImages(t *testing.T, b *box) {
	const changed = registryHost + "/changed"
	b.run("docker run --name box $IMAGE sh -c 'rm /bin/wget; rm /etc/group; echo new >/tmp/new'")
	equal(t, strings.Split(b.run("docker diff box | grep -v ^C | sort"), "\n"), []string{"A /tmp/new", "D /bin/wget", "D /etc/group"})
	b.run("docker commit box " + changed)
	const check = "docker run --rm " + changed + " sh -c 'test ! -e /bin/wget && cat /tmp/new'"

	b.run("docker save -o saved.tar " + changed)
	b.run("docker rmi " + changed)
	b.run("docker load -i saved.tar")
	equal(t, b.run(check), "new")

	b.run("docker push " + changed)
	b.run("docker rmi " + changed)
	equal(t, b.run(check), "new")
}

func TestDockerPullObeysTheRules(t *testing.T) {
	s := startDockerServer(t)
	b := s.dockerBox(ramet.CreateOptions{Network: only("other.test")})
	for _, network := range []ramet.Network{only("other.test"), without(registryHost), {Disabled: true}} {
		b.setNetwork(network)
		equal(t, b.exec(ramet.Command{Line: "docker pull " + busyboxImage}).ExitCode, 1)
		equal(t, s.internet.saw(registryHost), nil)
	}

	b.setNetwork(only(registryHost))
	b.run("docker pull " + busyboxImage)
	lines, _ := b.traffic()
	contains(t, lines, registryHost+" "+siteA+":443 allowed")
}
