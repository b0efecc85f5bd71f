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
	"slices"
	"strconv"
	"strings"

	"ramet/internal/egress"
	"ramet/internal/gateway/control"
	ramet "ramet/sdk/go"
)

const (
	// networkProject has the only sandboxes for which the benchmark opens its own port on the host.
	networkProject = "ramet-bench"
	downloadBytes  = 512 * mebibyte
)

// network compares curl inside a sandbox with curl on the host, against a server on the host's loopback address.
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
	sandbox, err := client.Create(r.ctx, ramet.CreateOptions{})
	if err != nil {
		r.series(milliseconds, "network").add(0, err)
		return
	}
	defer r.remove(sandbox) //nolint:errcheck // Its time to live ends it otherwise.
	outside, inside := fmt.Sprintf("http://127.0.0.1:%d", port), fmt.Sprintf("http://%s:%d", egress.HostName, port)
	touch := "curl -s " + inside + "/1 | wc -c"
	if r.expect(sandbox, touch, "1\n") != nil {
		r.notMeasured("network", "it takes the server's own host")
		return
	}
	onHost := func(line string) (string, error) {
		output, err := exec.CommandContext(r.ctx, "sh", "-c", line).Output()
		return string(output), err
	}
	inSandbox := func(line string) (string, error) {
		result, err := sandbox.Run(r.ctx, line)
		return result.Stdout, err
	}
	compare := func(name, unit, measure string, factor float64, bytes, each int) {
		fromHost, fromSandbox := r.series(unit, "%s: from the host", name), r.series(unit, "%s: from a sandbox", name)
		for range r.scaled(5) { // in turns, so that both meet the same noise
			curl(fromHost, onHost, outside, measure, factor, bytes, each)
			curl(fromSandbox, inSandbox, inside, measure, factor, bytes, each)
		}
	}
	compare("HTTP request on a new connection", milliseconds, "time_total", 1000, 100, r.scaled(100))
	compare("download", "MiB/s", "speed_download", 1.0/mebibyte, r.scaled(downloadBytes), 1)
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

// curl adds what curl itself measures of some requests, so that its start is left out.
func curl(to *Series, run func(line string) (string, error), base, measure string, factor float64, bytes, count int) {
	output, err := run(fmt.Sprintf(`curl -s --noproxy '*' -o /dev/null -w '%%{%s} %%{size_download}\n' '%s/%d?[1-%d]'`, measure, base, bytes, count))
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
		sandbox, err := client.Create(r.ctx, ramet.CreateOptions{})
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
		return !strings.HasPrefix(string(arguments), "ramet-gateway\x00"+control.Command)
	})
	if memory := memoryOf(gateways, "Pss"); memory == 0 || len(gateways) != 1 {
		r.notMeasured(name, notLocal+", with only one server")
	} else {
		r.series(mebibytes, "%s", name).add(memory/float64(count), nil)
	}
}
