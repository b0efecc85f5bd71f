package bench

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"ramet/internal/network/egress"
	"ramet/internal/network/gateway/control"
	ramet "ramet/sdk/go"
)

const (
	// networkProject has the only sandboxes for which the benchmark opens its own port on the host.
	networkProject = "ramet-bench"
	downloadBytes  = 512 * mebibyte
)

// measureNetwork compares clients inside a sandbox with the same clients on the host, against a server on the host's loopback address.
func measureNetwork(r *run) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		r.notMeasured("network", err)
		return
	}
	origin := &http.Server{Handler: http.HandlerFunc(serveBytes)}
	go origin.Serve(listener) //nolint:errcheck // It ends with Close.
	defer origin.Close()      //nolint:errcheck // Nothing depends on it.
	port := listener.Addr().(*net.TCPAddr).Port
	client, undo, err := r.projectReaching(port)
	if err != nil {
		r.notMeasured("network", err)
		return
	}
	defer undo()
	sandbox, err := r.create(client, ramet.CreateOptions{})
	if err != nil {
		r.series(milliseconds, "network").add(0, err)
		return
	}
	defer r.discard(sandbox)
	fetchOneByte := fmt.Sprintf("curl -s %s:%d/1 | wc -c", egress.HostName, port)
	if err := r.expect(sandbox, fetchOneByte, "1\n"); err != nil {
		r.notMeasured("network", "it takes the server's own host")
		return
	}
	compareClients(r, sandbox, port)
	idleLinks(r, client, fetchOneByte)
}

func compareClients(r *run, sandbox *ramet.Sandbox, port int) {
	onHost := place{host: "127.0.0.1", port: port}
	onHost.run = func(line string) (string, error) {
		output, err := exec.CommandContext(r.ctx, "bash", "-c", line).Output()
		return string(output), err
	}
	inSandbox := place{host: egress.HostName, port: port}
	inSandbox.run = func(line string) (string, error) {
		result, err := sandbox.Run(r.ctx, line)
		return result.Stdout, err
	}
	// The two places take turns, so that both meet the same noise.
	compare := func(name, unit string, sample func(to *Series, on place)) (fromSandbox, fromHost *Series) {
		fromHost = r.series(unit, "%s: from the host", name)
		fromSandbox = r.series(unit, "%s: from a sandbox", name)
		for range r.scaled(7) {
			sample(fromHost, onHost)
			sample(fromSandbox, inSandbox)
		}
		r.contrast(name+", sandbox against host", fromSandbox, fromHost)
		return fromSandbox, fromHost
	}
	bytes := r.scaled(downloadBytes)
	compare("HTTP request on a new connection", milliseconds, func(to *Series, on place) {
		on.curl(to, curlRequests{count: r.scaled(100), bytes: 100, variable: "time_total", factor: 1000})
	})
	fromSandbox, fromHost := compare("download by curl", "MiB/s", func(to *Series, on place) {
		on.curl(to, curlRequests{count: 1, bytes: bytes, variable: "speed_download", factor: 1.0 / mebibyte})
	})
	r.judgeRatio(fromSandbox, fromHost, atLeast(0.15))
	compare("download by dd, 1 MiB a call", "MiB/s", func(to *Series, on place) {
		on.dd(to, bytes)
	})
}

// serveBytes sends as many bytes as the request's path says.
func serveBytes(w http.ResponseWriter, request *http.Request) {
	left, _ := strconv.Atoi(request.URL.Path[1:])
	w.Header().Set("Content-Length", strconv.Itoa(left))
	w.Header().Set("Connection", "close")
	chunk := make([]byte, min(left, mebibyte))
	for left > 0 {
		written, err := w.Write(chunk[:min(left, len(chunk))])
		if err != nil {
			return
		}
		left -= written
	}
}

// place is where a client runs, and what it calls the server. The clients time themselves, which leaves out their start.
type place struct {
	run  func(line string) (string, error)
	host string
	port int
}

// dd makes few system calls, where curl makes one for each 8 KiB.
func (p place) dd(to *Series, bytes int) {
	output, err := p.run(fmt.Sprintf(`exec 3<>/dev/tcp/%s/%d; printf 'GET /%d HTTP/1.0\r\n\r\n' >&3; LC_ALL=C dd bs=1M of=/dev/null <&3 2>&1`, p.host, p.port, bytes))
	match := ddReport.FindStringSubmatch(output)
	if match == nil {
		to.add(0, errors.Join(err, fmt.Errorf("dd printed %.200q", output)))
		return
	}
	copied, _ := strconv.Atoi(match[1])
	seconds, err := strconv.ParseFloat(match[2], 64)
	if copied < bytes {
		err = fmt.Errorf("dd got only %d bytes", copied)
	}
	to.add(float64(copied)/mebibyte/seconds, err)
}

var ddReport = regexp.MustCompile(`(\d+) bytes .*copied, (\S+) s`)

// curlRequests describes one run of curl, in which each request gives a sample.
type curlRequests struct {
	count, bytes int
	// variable is the one of curl's --write-out that is measured, and factor converts it to the series' unit.
	variable string
	factor   float64
}

func (p place) curl(to *Series, requests curlRequests) {
	const line = `curl -s --noproxy '*' -o /dev/null -w '%%{%s} %%{size_download}\n' '%s:%d/%d?[1-%d]'`
	output, err := p.run(fmt.Sprintf(line, requests.variable, p.host, p.port, requests.bytes, requests.count))
	if strings.Count(output, fmt.Sprintf(" %d\n", requests.bytes)) != requests.count {
		to.add(0, errors.Join(err, fmt.Errorf("curl printed %.200q", output)))
		return
	}
	for line := range strings.Lines(output) {
		value, err := strconv.ParseFloat(strings.Fields(line)[0], 64)
		to.add(value*requests.factor, err)
	}
}

// projectReaching returns a client of the benchmark's own project, whose sandboxes may reach one port of the host until undo is called.
func (r *run) projectReaching(port int) (client *ramet.Client, undo func(), err error) {
	key, err := r.client.CreateKey(r.ctx, ramet.KeyOptions{Project: networkProject, Name: "made by ramet bench"})
	if err != nil {
		return nil, nil, err
	}
	undo = func() {
		ctx := context.WithoutCancel(r.ctx)
		ceilingErr := r.client.SetCeiling(ctx, networkProject, ramet.Ceiling{})
		keyErr := r.client.RevokeKey(ctx, key.ID)
		if err := errors.Join(ceilingErr, keyErr); err != nil {
			r.series(milliseconds, "network: cleaning up").add(0, err)
		}
	}
	ceiling := ramet.Ceiling{Open: []string{fmt.Sprintf("%s:%d", egress.HostName, port)}}
	if err := r.client.SetCeiling(r.ctx, networkProject, ceiling); err != nil {
		undo()
		return nil, nil, err
	}
	return r.client.WithKey(key.Secret), undo, nil
}

// idleLinks divides all of the gateway's memory among sandboxes that have made one request, and do nothing more.
func idleLinks(r *run, client *ramet.Client, request string) {
	count := r.scaled(100)
	series := r.series(mebibytes, "%d idle links: the gateway's whole PSS, for each", count)
	for range count {
		sandbox, err := r.create(client, ramet.CreateOptions{})
		if err != nil {
			series.add(0, err)
			return
		}
		defer r.discard(sandbox)
		if err := r.expect(sandbox, request, "1\n"); err != nil {
			series.add(0, err)
			return
		}
	}
	r.sleep(r.options.Settle)
	gateways := gatewayProcesses()
	memory := memoryOf(gateways, "Pss")
	if memory == 0 || len(gateways) != 1 {
		r.notMeasured(series.Name, notLocal+", with only one server")
		return
	}
	series.add(memory/float64(count), nil)
}

// gatewayProcesses returns the /proc directories of this host's gateways.
func gatewayProcesses() []string {
	processes, _ := filepath.Glob("/proc/[0-9]*") // The pattern is well formed.
	return slices.DeleteFunc(processes, func(dir string) bool {
		arguments, _ := os.ReadFile(dir + "/cmdline")
		return !strings.HasPrefix(string(arguments), "ramet\x00"+control.Command)
	})
}
