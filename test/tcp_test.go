package test

import (
	"crypto/rand"
	"crypto/sha256"
	_ "embed"
	"fmt"
	"net"
	"testing"

	ramet "ramet/sdk/go"
)

//go:embed testdata/tcp.py
var tcpProgram string

// tcpCommand runs a function of testdata/tcp.py.
func tcpCommand(arguments ...string) ramet.Command {
	return ramet.Command{Argv: append([]string{"python3", "-c", tcpProgram}, arguments...)}
}

func TestLoopbackTCPCarriesItsDataThroughSaves(t *testing.T) {
	parent := startServer(t).box(usual)
	id := parent.start(tcpCommand("crowd"))
	parent.awaitOutput(id, "started")

	parent.saveInPlace()
	child := parent.fork(1)[0]

	for _, b := range []*box{parent, child} {
		b.run("touch stop")
		result := b.finish(id)
		equal(t, result.Stdout+result.Stderr, "started\nended\n")
	}
}

func TestTCPSendsFewAcknowledgements(t *testing.T) {
	data := make([]byte, 16<<20)
	_, _ = rand.Read(data)
	w := newInternet(t)
	w.serveTCP(81, func(conn *net.TCPConn) { _, _ = conn.Write(data) })
	b := startServerProcess(t, w.flags()...).box(usual)

	// With an acknowledgement for each message, there would be 800.
	var segments int
	result := b.exec(tcpCommand("round_trips"))
	must(t, errorOf(fmt.Sscan(result.Stdout+result.Stderr, &segments)))
	if segments > 700 {
		t.Errorf("200 round trips took %d segments", segments)
	}

	// With a window update for each segment that is read, about as many would go out as come in.
	var hash string
	var sentPercent int
	result = b.exec(tcpCommand("slow_download", siteA, itoa(len(data))))
	must(t, errorOf(fmt.Sscan(result.Stdout+result.Stderr, &hash, &sentPercent)))
	equal(t, hash, fmt.Sprintf("%x", sha256.Sum256(data)))
	if sentPercent > 70 && !onMicroVM {
		t.Errorf("a slow reader sent %d segments for each 100 that it received", sentPercent)
	}
}
