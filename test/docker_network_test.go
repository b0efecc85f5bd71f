//go:build docker

package test

import (
	_ "embed"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"

	ramet "ramet/sdk/go"
)

//go:embed testdata/traffic.py
var trafficProgram string

const (
	// traffic runs trafficProgram, in the sandbox or in one of startContainer's.
	traffic        = "/usr/bin/python3 /tmp/traffic.py "
	sandboxAddress = "192.0.0.2"
	// bulk is a size that takes many windows.
	bulk = "8000000"
)

// networkBox has Docker, trafficProgram and the networks "front" and "back".
func (s *dockerServer) networkBox(options ramet.CreateOptions) *box {
	s.t.Helper()
	b := s.dockerBox(options)
	b.writeFiles(map[string]string{"/tmp/traffic.py": trafficProgram})
	b.run("docker pull --quiet " + busyboxImage)
	b.run("docker network create --subnet 172.30.1.0/24 front")
	b.run("docker network create --subnet 172.30.2.0/24 back")
	return b
}

// startContainer starts one that has the sandbox's Python, and echoes on port 7.
func (b *box) startContainer(name, flags string) {
	b.t.Helper()
	const python = "-v /usr:/usr:ro -v /lib:/lib:ro -v /lib64:/lib64:ro -v /tmp:/tmp"
	b.run(fmt.Sprintf("docker run --detach --name %s %s %s %s %s serve", name, flags, python, busyboxImage, traffic))
	b.await("docker logs " + name + " | grep serving")
}

func (b *box) inContainer(name, line string) string {
	b.t.Helper()
	return b.run("docker exec " + name + " " + line)
}

// bothProtocols gives trafficProgram's targets for TCP and UDP at each HOST:PORT.
func bothProtocols(addresses ...string) string {
	var targets string
	for _, address := range addresses {
		targets += " tcp:" + address + " udp:" + address
	}
	return targets
}

// serveEcho echoes TCP on port 7 of every address, and UDP on that of siteA and siteB.
func (w *internet) serveEcho() {
	w.serveTCP(7, func(conn *net.TCPConn) { _, _ = io.Copy(conn, conn) })
	for _, site := range []string{siteA, siteB} {
		socket := w.listenUDP(site + ":7")
		go w.echoDatagrams(socket)
	}
}

func (w *internet) echoDatagrams(socket net.PacketConn) {
	datagram := make([]byte, 1<<16)
	for {
		size, sender, err := socket.ReadFrom(datagram)
		if err != nil {
			return
		}
		w.note("udp %s", socket.LocalAddr())
		_, _ = socket.WriteTo(datagram[:size], sender)
	}
}

func TestDockerNetworks(t *testing.T) {
	s := startDockerServer(t)
	s.internet.serveEcho()
	b := s.networkBox(ramet.CreateOptions{})
	b.run("docker network create --subnet 172.30.3.0/24 --internal closed")
	b.startContainer("web", "--network front --ip 172.30.1.10 -p 7007:7 -p 7007:7/udp")
	b.startContainer("peer", "--network front --privileged --add-host host.docker.internal:host-gateway --sysctl net.core.somaxconn=77")
	b.startContainer("other", "--network back --ip 172.30.2.10")
	b.startContainer("inner", "--network closed --ip 172.30.3.10 --privileged")
	b.startContainer("plain", "")
	b.startContainer("host", "--network host --privileged")

	for _, step := range []struct {
		name string
		test func(*testing.T, *box, *internet)
	}{
		{"names", testContainerNames},
		{"published ports", testPublishedPorts},
		{"separate networks", testSeparateNetworks},
		{"counters and settings", testContainerCounters},
		{"connect and disconnect", testConnectAndDisconnect},
		{"the sandbox's rules", testContainersUnderRules},
	} {
		t.Run(step.name, func(t *testing.T) {
			b.t = t
			step.test(t, b, s.internet)
		})
	}
}

func testContainerNames(t *testing.T, b *box, _ *internet) {
	b.inContainer("peer", traffic+"reach "+bulk+bothProtocols("web:7", "ok.test:7"))
	b.inContainer("plain", traffic+"reach "+bulk+bothProtocols("ok.test:7"))
	equal(t, b.inContainer("peer", traffic+"resolve_over_tcp web"), "172.30.1.10")
	equal(t, b.inContainer("peer", traffic+"resolve_over_tcp shared.test"), siteA)
	contains(t, b.inContainer("peer", "ping -c 1 -s 4000 web"), "1 packets received")
	contains(t, b.inContainer("peer", "ping -c 1 "+sandboxAddress), "1 packets received")
}

func testPublishedPorts(_ *testing.T, b *box, _ *internet) {
	b.run(traffic + "reach " + bulk + bothProtocols("127.0.0.1:7007", sandboxAddress+":7007", "172.30.1.10:7"))
	b.inContainer("other", traffic+"reach "+bulk+bothProtocols("172.30.2.1:7007")+" tcp:"+sandboxAddress+":7007")
	b.inContainer("peer", traffic+"reach "+bulk+" tcp:host.docker.internal:7 tcp:host.docker.internal:7007")
}

func testSeparateNetworks(t *testing.T, b *box, _ *internet) {
	equal(t, b.inContainer("other", traffic+"miss"+bothProtocols("web:7", "172.30.1.10:7", "172.30.3.10:7")), "")
	equal(t, b.inContainer("plain", traffic+"miss"+bothProtocols("172.30.1.10:7")), "")
	// It is the rules that close an internal network, and not only its lack of a route.
	b.inContainer("inner", "ip route add default via 172.30.3.1")
	equal(t, b.inContainer("inner", traffic+"miss"+bothProtocols("ok.test:7", siteA+":7", "172.30.1.10:7")), "")
}

func testContainerCounters(t *testing.T, b *box, _ *internet) {
	b.inContainer("peer", traffic+"reach "+bulk+" tcp:web:7")
	received, sent, _ := strings.Cut(b.run("docker stats --no-stream --format {{.NetIO}} web"), "/")
	contains(t, received, "MB")
	contains(t, sent, "MB")
	equal(t, b.inContainer("peer", "cat /proc/sys/net/core/somaxconn"), "77")
	equal(t, b.run("cat /proc/sys/net/core/somaxconn"), "4096")
	equal(t, b.inContainer("other", "ls /sys/class/net"), "eth0\nlo")
	equal(t, b.run("ss -Hltn 'sport = :7' 2>&1 | awk '{print $4}'"), "0.0.0.0:7")
	contains(t, b.run("sudo iptables-save"), "-A DOCKER ! -i br-")
}

func testConnectAndDisconnect(t *testing.T, b *box, _ *internet) {
	const state = "ip -o link; ip route; sudo iptables-save | grep ^-"
	before := b.run(state)
	for range 3 {
		b.run("docker network create passing && docker network connect passing other && docker network connect passing web")
		b.inContainer("other", traffic+"reach 1"+bothProtocols("web:7"))
		b.run("docker network disconnect passing other && docker network disconnect passing web && docker network rm passing")
	}
	equal(t, b.run(state), before)
	b.inContainer("other", traffic+"reach 1"+bothProtocols("ok.test:7"))
}

func testContainersUnderRules(t *testing.T, b *box, w *internet) {
	b.setNetwork(only(siteA))
	for _, container := range []string{"peer", "host"} {
		b.inContainer(container, traffic+"forge "+siteB+" "+sandboxAddress+" 172.30.1.10 "+siteA)
		equal(t, b.inContainer(container, traffic+"miss"+bothProtocols(siteB+":7", intranet+":7")), "")
		b.inContainer(container, traffic+"reach 1"+bothProtocols(siteA+":7"))
	}
	equal(t, len(w.saw(siteB)), 0)
	equal(t, len(w.saw(intranet)), 0)
}

// startStream keeps a connection from a container busy, and logs its round trips under a name.
func (b *box) startStream(name, container, target string) {
	b.t.Helper()
	b.run(fmt.Sprintf("docker exec --detach %s sh -c '%sstream %s >/tmp/%s.log 2>&1'", container, traffic, target, name))
	b.await("grep trip /tmp/" + name + ".log")
}

// awaitTrips waits until each stream has gone on.
func (b *box) awaitTrips(names ...string) {
	b.t.Helper()
	for _, name := range names {
		log := "/tmp/" + name + ".log"
		trips := b.run("wc -l <" + log)
		b.await(fmt.Sprintf("[ $(wc -l <%s) -gt $((%s + 1)) ] || grep Error %[1]s", log, trips))
		equal(b.t, b.run("sort -u "+log), "trip")
	}
}

func TestDockerSavesUnderTraffic(t *testing.T) {
	s := startDockerServer(t)
	s.internet.serveEcho()
	parent := s.networkBox(ramet.CreateOptions{Network: ramet.Network{Link: "app"}, Name: "parent"})
	parent.startContainer("web", "--network front -p 7007:7")
	parent.startContainer("peer", "--network front")
	parent.startContainer("host", "--network host")
	parent.startStream("bridge", "peer", "tcp:web:7")
	parent.startStream("datagrams", "peer", "udp:web:7")
	parent.startStream("proxied", "peer", "tcp:"+sandboxAddress+":7007")
	parent.startStream("translated", "host", "tcp:"+sandboxAddress+":7007")
	parent.startStream("outside", "peer", "tcp:ok.test:7")
	inside := []string{"bridge", "datagrams", "proxied", "translated"}

	// A member of the private network reaches a published port.
	member := s.box(ramet.CreateOptions{Network: ramet.Network{Link: "app"}})
	member.writeFiles(map[string]string{"/tmp/traffic.py": trafficProgram})
	member.run(traffic + "reach " + bulk + " tcp:parent:7007")

	child := parent.fork(1)[0]
	parent.awaitTrips(append(inside, "outside")...)
	parent.remove()
	child.await("grep ConnectionResetError /tmp/outside.log")
	for range 3 {
		child.awaitTrips(inside...)
		child.pause()
		child.awaitTrips(inside...)
		child.saveInPlace()
	}
	child.awaitTrips(inside...)
	child.inContainer("peer", traffic+"reach 1"+bothProtocols("ok.test:7", "web:7"))
	contains(t, child.inContainer("peer", "ping -c 1 -s 4000 web"), "1 packets received")
}
