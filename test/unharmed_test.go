package test

import (
	_ "embed"
	"net"
	"os/exec"
	"testing"

	ramet "ramet/sdk/go"
)

//go:embed testdata/blocked.py
var blockedProgram string

//go:embed testdata/networks.sh
var networksScript string

// What a microVM lacks. Its save freezes cgroups, which in Linux interrupts the calls that SIGSTOP would.
const (
	hiddenSave    = "save that is hidden from system calls"
	savedNetworks = "network stack that is saved apart from its memory"
)

// saveInPlace saves a sandbox that then runs on in the same sentry.
func (b *box) saveInPlace() {
	b.t.Helper()
	must(b.t, b.fork(1)[0].sandbox.Delete(bounded(b.t)))
}

func TestSaveInterruptsNoCall(t *testing.T) {
	onlyOnGVisor(t, hiddenSave)
	parent := startServer(t).box(usual)
	id := parent.start(ramet.Command{Argv: []string{"python3", "-c", blockedProgram, "wake"}, StdinOpen: true})
	parent.awaitOutput(id, "blocked")
	parent.saveInPlace()
	child := parent.fork(1)[0]
	grandchild := child.fork(1)[0]
	grandchild.pause()
	for _, b := range []*box{parent, child, grandchild} {
		must(t, b.process(id).Write(bounded(t), []byte("\n")))
		result := b.finish(id)
		equal(t, result.Stdout+result.Stderr, "blocked\nall ended well\n")
	}
}

func TestSaveStartsNoTimeoutAgain(t *testing.T) {
	onlyOnGVisor(t, hiddenSave)
	parent := startServer(t).box(usual)
	id := parent.start(ramet.Command{Argv: []string{"bash", "-c", `python3 -c "$0" expire; touch ended`, blockedProgram}})
	parent.awaitOutput(id, "blocked")
	child := parent.fork(1)[0]
	// Timeouts that started again would never end.
	eventually(t, "the calls time out between saves", func() bool {
		parent.saveInPlace()
		child.saveInPlace()
		return parent.run("ls")+child.run("ls") == "endedended"
	})
	for _, b := range []*box{parent, child} {
		result := b.finish(id)
		equal(t, result.Stdout+result.Stderr, "blocked\nall ended well\n")
	}
}

// addNetworkTools lends a sandbox the host's ip and iptables, which base lacks, with their libraries.
func (b *box) addNetworkTools() {
	b.t.Helper()
	pack := exec.Command("bash", "-ec", `
		files=$(PATH=$PATH:/usr/sbin command -v ip iptables-legacy; ls /usr/lib/*/xtables/*)
		tar -ch --transform 's,.*/,,' $files $(ldd $files | grep -o '/[^ ]* (' | tr -d '(' | sort -u)`)
	archive, err := pack.Output()
	must(b.t, err)
	must(b.t, errorOf(b.files().Write(bounded(b.t), "/tmp/tools.tar", archive)))
	result := b.exec(ramet.Command{User: "root", Line: `
		set -e; mkdir /opt/tools; cd /opt/tools; tar -xf /tmp/tools.tar
		lend() { echo "XTABLES_LIBDIR=$PWD exec $(echo $PWD/ld-*) --library-path $PWD $PWD/$2 \"\$@\"" >/usr/local/bin/$1; }
		lend ip ip; lend iptables iptables-legacy; sed -i '1i#!/bin/sh' /usr/local/bin/{ip,iptables}; chmod +x /usr/local/bin/{ip,iptables}`})
	equal(b.t, []any{result.ExitCode, result.Stderr}, []any{0, ""})
}

// networks runs a function of testdata/networks.sh.
func (b *box) networks(function string) string {
	b.t.Helper()
	result := b.exec(ramet.Command{User: "root", Argv: []string{"bash", "-euc", networksScript + function}})
	if result.ExitCode != 0 {
		b.t.Fatalf("%s: %+v", function, result)
	}
	return result.Stdout
}

func TestSaveKeepsTheNetworksInside(t *testing.T) {
	onlyOnGVisor(t, savedNetworks)
	parent := startServer(t).box(usual)
	parent.addNetworkTools()
	parent.networks("build")
	settings := parent.networks("settings")
	for _, part := range []string{"10.9.0.1/24", "10.7.0.1/32", "10.8.0.1/32", "10.6.0.0/16 via 10.9.0.2", "--dport 81", "DNAT", "\n77\n"} {
		contains(t, settings, part)
	}
	check := func(b *box) {
		t.Helper()
		equal(t, b.networks("settings"), settings)
		equal(t, b.networks("traffic"), "open open open open open open open refused refused tunnelled\nthe streams go on\n")
	}
	// Both are saved with packets to send again.
	parent.networks("lose")
	child := parent.fork(1)[0]
	parent.saveInPlace()
	parent.networks("stop_losing")
	child.networks("stop_losing")
	check(parent)
	must(t, parent.sandbox.Delete(bounded(t)))
	check(child)
	child.pause()
	check(child)
	// What a copy inherited can also be changed and taken down.
	child.networks("rebuild")
	equal(t, child.fork(1)[0].networks("remains"), "eth0 lo\nopen\n")
}

func TestSaveResetsOnlyACopysConnectionsFromANamespace(t *testing.T) {
	onlyOnGVisor(t, savedNetworks)
	w := newInternet(t)
	finish := make(chan struct{})
	w.serveTCP(81, func(conn *net.TCPConn) {
		_, _ = conn.Read(make([]byte, 4096))
		_, _ = conn.Write([]byte("HTTP/1.0 200 OK\r\n\r\nhalf\n"))
		<-finish
		_, _ = conn.Write([]byte("whole\n"))
	})
	parent := startServerProcess(t, w.flags()...).box(usual)
	parent.addNetworkTools()
	parent.networks("masquerade")
	download := ramet.Command{User: "root", Line: "nsenter --net=/run/netns/a curl -sN ok.test:81"}
	id := parent.start(download)
	parent.awaitOutput(id, "half")
	child := parent.fork(1)[0]
	const receiveFailed = 56
	equal(t, child.finish(id).ExitCode, receiveFailed)
	close(finish)
	equal(t, parent.finish(id).Stdout, "half\nwhole\n")
	equal(t, child.exec(download).Stdout, "half\nwhole\n")
}
