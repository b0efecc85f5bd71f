package bench

import (
	"bufio"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strings"

	"ramet/internal/fleet/region"
)

// edge starts one on this host, in front of the server.
func (r *run) edge() {
	const name = "through an edge"
	url, stop, err := r.startEdge()
	if err != nil {
		r.notMeasured(name, err)
		return
	}
	defer stop()
	r.inTurnsWith(name, url)
}

func (r *run) startEdge() (url string, stop func(), err error) {
	server := r.client.Config().URL
	health, err := http.Get(server + "/healthz")
	if err != nil {
		return "", nil, err
	}
	defer health.Body.Close()
	name := health.Header.Get(region.Header)
	program, err := os.Executable()
	if name == "" || err != nil {
		return "", nil, errors.Join(err, errors.New("the server has no --region"))
	}
	edge := exec.CommandContext(r.ctx, program, "edge", "--listen", "127.0.0.1:0", "/dev/stdin")
	edge.Stdin = strings.NewReader(fmt.Sprintf("default = %q\n[[region]]\nname = %[1]q\nurl = %q\nlatitude = 0\nlongitude = 0\n", name, server))
	log, err := edge.StderrPipe()
	if err := errors.Join(err, edge.Start()); err != nil {
		return "", nil, err
	}
	said := ""
	for lines := bufio.NewScanner(log); lines.Scan(); said = lines.Text() {
		if _, url, found := strings.Cut(lines.Text(), "listening on "); found {
			return url, func() { _, _ = edge.Process.Kill(), edge.Wait() }, nil
		}
	}
	return "", nil, fmt.Errorf("%w: %s", edge.Wait(), said)
}
