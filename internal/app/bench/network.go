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

// network compares clients inside a sandbox with the same on the host, against a server on the host's loopback address.
func (r *run) network() {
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
	defer r.remove(sandbox) //nolint:errcheck // Its time to live ends it otherwise.
	touch := fmt.Sprintf("curl -s %s:%d/1 | wc -c", egress.HostName, port)
	if r.expect(sandbox, touch, "1\n") != nil {
		r.notMeasured("network", "it takes the server's own host")
		return
	}
	onHost := func(line string) (string, error) {
		output, err := exec.CommandContext(r.ctx, "bash", "-c", line).Output()
		return string(output), err
	}
	inSandbox := func(line string) (string, error) {
		result, err := sandbox.Run(r.ctx, line)
		return result.Stdout, err
	}
	compare := func(name, unit string, sample func(to *Series, on place)) {
		fromHost, fromSandbox := r.series(unit, "%s: from the host", name), r.series(unit, "%s: from a sandbox", name)
		for range r.scaled(7) { // in turns, so that both meet the same noise
			sample(fromHost, place{onHost, "127.0.0.1", port})
			sample(fromSandbox, place{inSandbox, egress.HostName, port})
		}
	}
	bytes := r.scaled(downloadBytes)
	compare("HTTP request on a new connection", milliseconds, func(to *Series, on place) { on.curl(to, "time_total", 1000, 100, r.scaled(100)) })
	compare("download by curl", "MiB/s", func(to *Series, on place) { on.curl(to, "speed_download", 1.0/mebibyte, bytes, 1) })
	compare("download by dd, 1 MiB a call", "MiB/s", func(to *Series, on place) { on.dd(to, bytes) })
	r.idleCables(client, touch)
}

func serveBytes(w http.ResponseWriter, request *http.Request) {
	left, _ := strconv.Atoi(request.URL.Path[1:])
	w.Header().Set("Content-Length", strconv.Itoa(left))
	w.Header().Set("Connection", "close")
	for chunk := make([]byte, min(left, mebibyte)); left > 0; left -= len(chunk) {
		if _, err := w.Write(chunk[:min(left, len(chunk))]); err != nil {
			return
		}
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

func (p place) curl(to *Series, measure string, factor float64, bytes, count int) {
	output, err := p.run(fmt.Sprintf(`curl -s --noproxy '*' -o /dev/null -w '%%{%s} %%{size_download}\n' '%s:%d/%d?[1-%d]'`, measure, p.host, p.port, bytes, count))
	if strings.Count(output, fmt.Sprintf(" %d\n", bytes)) != count {
		to.add(0, errors.Join(err, fmt.Errorf("curl printed %.200q", output)))
		return
	}
	for line := range strings.Lines(output) {
		value, err := strconv.ParseFloat(strings.Fields(line)[0], 64)
		to.add(value*factor, err)
	}
}

func (r *run) projectReaching(port int) (client *ramet.Client, undo func(), err error) {
	key, err := r.client.CreateKey(r.ctx, ramet.KeyOptions{Project: networkProject, Name: "made by ramet bench"})
	if err != nil {
		return nil, nil, err
	}
	client = r.client.WithKey(key.Secret)
	undo = func() {
		ctx := context.WithoutCancel(r.ctx)
		if err := errors.Join(r.client.SetCeiling(ctx, networkProject, ramet.Ceiling{}), r.client.RevokeKey(ctx, key.ID)); err != nil {
			r.series(milliseconds, "network: cleaning up").add(0, err)
		}
	}
	if err := r.client.SetCeiling(r.ctx, networkProject, ramet.Ceiling{Open: []string{fmt.Sprintf("%s:%d", egress.HostName, port)}}); err != nil {
		undo()
		return nil, nil, err
	}
	return client, undo, nil
}

// idleCables charges all of the gateway's memory to sandboxes that have made a request, and do nothing more.
func (r *run) idleCables(client *ramet.Client, request string) {
	count := r.scaled(100)
	name := fmt.Sprintf("%d idle links: the gateway's whole PSS, for each", count)
	for range count {
		sandbox, err := r.create(client, ramet.CreateOptions{})
		if err == nil {
			defer r.remove(sandbox) //nolint:errcheck // Its time to live ends it otherwise.
			err = r.expect(sandbox, request, "1\n")
		}
		if err != nil {
			r.series(mebibytes, "%s", name).add(0, err)
			return
		}
	}
	r.pause(r.options.Settle)
	processes, _ := filepath.Glob("/proc/[0-9]*") // The pattern is well formed.
	gateways := slices.DeleteFunc(processes, func(dir string) bool {
		arguments, _ := os.ReadFile(dir + "/cmdline")
		return !strings.HasPrefix(string(arguments), "ramet\x00"+control.Command)
	})
	if memory := memoryOf(gateways, "Pss"); memory == 0 || len(gateways) != 1 {
		r.notMeasured(name, notLocal+", with only one server")
	} else {
		r.series(mebibytes, "%s", name).add(memory/float64(count), nil)
	}
}
