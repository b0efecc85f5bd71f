package bench

import (
	"bufio"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strings"

	"ramet/internal/fleet/routing"
)

// measureEdge measures what an edge adds. It starts one on this host, in front of the server.
func measureEdge(r *run) {
	const name = "through an edge"
	url, stop, err := startEdge(r)
	if err != nil {
		r.notMeasured(name, err)
		return
	}
	defer stop()
	r.inTurnsWith(name, url)
}

// startEdge runs `ramet edge` with the server as its only region.
func startEdge(r *run) (url string, stop func(), err error) {
	server := r.client.Config().URL
	name, err := regionOf(server)
	if err != nil {
		return "", nil, err
	}
	program, err := os.Executable()
	if err != nil {
		return "", nil, err
	}
	edge := exec.CommandContext(r.ctx, program, "edge", "--listen", "127.0.0.1:0", "/dev/stdin")
	edge.Stdin = strings.NewReader(fmt.Sprintf("default = %q\n[[region]]\nname = %[1]q\nurl = %q\nlatitude = 0\nlongitude = 0\n", name, server))
	log, err := edge.StderrPipe()
	if err != nil {
		return "", nil, err
	}
	if err := edge.Start(); err != nil {
		return "", nil, err
	}
	stop = func() {
		_ = edge.Process.Kill()
		_ = edge.Wait() // It reports the signal.
	}

	var lastLine string
	lines := bufio.NewScanner(log)
	for lines.Scan() {
		lastLine = lines.Text()
		if _, url, found := strings.Cut(lastLine, "listening on "); found {
			return url, stop, nil
		}
	}
	return "", nil, fmt.Errorf("%w: %s", edge.Wait(), lastLine)
}

func regionOf(server string) (string, error) {
	health, err := http.Get(server + "/healthz")
	if err != nil {
		return "", err
	}
	defer health.Body.Close()
	name := health.Header.Get(routing.RegionHeader)
	if name == "" {
		return "", errors.New("the server has no --region")
	}
	return name, nil
}
