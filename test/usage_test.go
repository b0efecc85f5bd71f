package test

import (
	"io"
	"math"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"
	prometheus "github.com/prometheus/common/model"

	ramet "ramet/sdk/go"
)

func between[Number int64 | float64](t *testing.T, what string, got, least, most Number) {
	t.Helper()
	if got < least || got > most {
		t.Fatalf("%s is %v, and should be from %v to %v", what, got, least, most)
	}
}

// get makes a request outside the API. Headers come in pairs.
func get(t *testing.T, address string, headers ...string) (*http.Response, string) {
	t.Helper()
	request, err := http.NewRequestWithContext(bounded(t), http.MethodGet, address, nil)
	must(t, err)
	for request.Close = true; len(headers) > 0; headers = headers[2:] {
		request.Header.Set(headers[0], headers[1])
	}
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(t, err)
	return response, string(body)
}

func TestUsageAndMetrics(t *testing.T) {
	t.Setenv("RAMET_METRICS_KEY", "only for metrics")
	prices := []string{"--price-cpu-hour", "3600", "--price-memory-gib-hour", "36", "--currency", "EUR"}
	s := startServerProcess(t, prices...)
	ctx, began := bounded(t), time.Now()
	report := func(query ramet.UsageQuery) map[string]ramet.UsageRow {
		usage, err := s.Usage(ctx, query)
		equal(t, []any{usage.Currency, err}, []any{"EUR", nil})
		rows := make(map[string]ramet.UsageRow)
		for _, row := range usage.Rows {
			rows[row.Key] = row
		}
		return rows
	}
	busy, idle := s.box(ramet.CreateOptions{MemoryMiB: 512, Labels: map[string]string{"team": "a'"}}), s.box(ramet.CreateOptions{Labels: map[string]string{"team": "b"}})
	must(t, errorOf(s.volume("v", 8).Write(ctx, "f", make([]byte, 1<<20))))
	v := busy.serveApp("127.0.0.1", 8000, nil)
	contains(t, v.get("/", v.token()...), "200")
	const spin = `python3 -c 'import time
while time.process_time() < 1: pass'`
	busy.run("head -c 20M /dev/urandom >file; head -c 50M /dev/urandom >/dev/shm/file;" + spin)
	now, err := busy.sandbox.Metrics(ctx)
	must(t, err)
	between(t, "the memory", now.MemoryBytes>>20, 50, 150)
	between(t, "the disk", now.DiskBytes>>20, 20, 22)
	between(t, "the busy CPUs", now.BusyCPUs, 0.02, 2.5)
	between(t, "the traffic", min(now.SentBytes, now.ReceivedBytes), 10, 1e5)

	// A crash neither loses what a running sandbox has used, nor counts it twice.
	before := report(ramet.UsageQuery{By: "sandbox"})[busy.sandbox.ID]
	s.kill()
	s.startProcess(prices...)
	idle.pause()
	refused(t, errorOf(idle.sandbox.Metrics(ctx)), ramet.SandboxPaused, "paused")
	must(t, busy.sandbox.Delete(ctx))
	lived := time.Since(began).Seconds()
	var rows map[string]ramet.UsageRow
	eventually(t, "the pause's disk is counted", func() bool {
		first := report(ramet.UsageQuery{By: "sandbox"})
		rows = report(ramet.UsageQuery{By: "sandbox"})
		return rows[idle.sandbox.ID].DiskGiBSeconds > first[idle.sandbox.ID].DiskGiBSeconds
	})
	used := rows[busy.sandbox.ID]
	between(t, "the CPU time", used.CPUSeconds, max(0.5, before.CPUSeconds), before.CPUSeconds+0.5*float64(slowdown))
	between(t, "the idle CPU time", rows[idle.sandbox.ID].CPUSeconds, 0, 0.5*float64(slowdown))
	between(t, "the time", used.RunningSeconds, before.RunningSeconds+0.01, lived)
	between(t, "the error of the sizes", math.Abs(used.MemoryGiBSeconds*2-used.RunningSeconds)+math.Abs(used.ReservedCPUSeconds/2-used.RunningSeconds), 0, 1e-6)
	between(t, "the error of the cost", math.Abs(used.Cost-used.CPUSeconds-used.MemoryGiBSeconds/100), 0, 1e-6)
	between(t, "the disk", used.DiskGiBSeconds*1024/used.RunningSeconds, 0.1, 22)
	equal(t, []any{used.SentBytes >= now.SentBytes, used.ReceivedBytes >= now.ReceivedBytes, len(rows)}, []any{true, true, 3})

	byTeam := report(ramet.UsageQuery{By: "label:team"})
	equal(t, []any{byTeam["a'"].CPUSeconds, byTeam[""].CPUSeconds, byTeam[""].DiskGiBSeconds > 0}, []any{used.CPUSeconds, 0.0, true})
	equal(t, report(ramet.UsageQuery{Labels: map[string]string{"team": "a'"}})["default"].Cost, used.Cost)
	equal(t, len(report(ramet.UsageQuery{To: "2020-01-01"})), 0)
	refused(t, errorOf(s.Usage(ctx, ramet.UsageQuery{From: "yesterday"})), ramet.InvalidArgument, "from")
	refused(t, errorOf(s.tenant().Usage(ctx, ramet.UsageQuery{Project: "*"})), ramet.PermissionDenied, "admin")
	theirs, err := s.tenant().Usage(ctx, ramet.UsageQuery{Sandbox: busy.sandbox.ID})
	equal(t, []any{len(theirs.Rows), err}, []any{0, nil})
	contains(t, s.script("/", "ramet usage --by day --project '*'"), "EUR")

	tenantKey := s.httpJSON(201, "POST", "/keys", `{"project":"tenant"}`)["secret"].(string)
	for key, status := range map[string]int{"": 401, tenantKey: 403, adminKey: 200} {
		response, _ := get(t, s.url+"/metrics", "Authorization", "Bearer "+key)
		equal(t, response.StatusCode, status)
	}
	refused(t, errorOf(s.clientWith("only for metrics").Volumes(ctx)), ramet.Unauthenticated, "key")
	_, text := get(t, s.url+"/metrics", "Authorization", "Bearer only for metrics")
	parser := expfmt.NewTextParser(prometheus.LegacyValidation)
	must(t, errorOf(parser.TextToMetricFamilies(strings.NewReader(text))))
	contains(t, text, `ramet_sandboxes{project="default",state="paused"} 1`)
	contains(t, text, `ramet_request_duration_seconds_count{operation="deleteSandbox",outcome="ok"} 1`)
}

func TestAuditLog(t *testing.T) {
	s := startServerProcess(t, "--json", "--log-level", "debug")
	ctx := bounded(t)
	key := s.httpJSON(201, "POST", "/keys", `{"scope":"read"}`)
	b := s.box(ramet.CreateOptions{Name: "named"})
	s.script("/", "ramet exec named -- echo a-secret-word")
	must(t, errorOf(s.clientWith(b.sandbox.AccessToken).Sandbox(b.sandbox.ID).Files().Read(ctx, "/etc/hostname")))
	reader := s.clientWith(key["secret"].(string))
	refused(t, reader.Sandbox(b.sandbox.ID).Delete(ctx), ramet.PermissionDenied, "scope")
	must(t, errorOf(reader.List(ctx, ramet.Running)))
	refused(t, errorOf(s.clientWith("guessed").List(ctx, ramet.Running)), ramet.Unauthenticated, "key")
	s.httpJSON(204, "DELETE", "/keys/"+key["id"].(string), "")
	s.kill() // at once
	s.startProcess()

	var lines []string
	for query := (ramet.AuditQuery{Project: "*", Limit: 3}); len(lines) == 0 || query.After != ""; {
		page, next, err := s.Audit(ctx, query)
		must(t, err)
		for _, e := range page {
			lines = append(lines, strings.Join(strings.Fields(e.Actor+" "+e.Operation+" "+e.Target+" "+e.Made+" "+e.Outcome), " "))
		}
		query.After = next
	}
	equal(t, strings.Split(strings.NewReplacer(b.sandbox.ID, "ID", key["id"].(string), "KEY").Replace(strings.Join(lines, "\n")), "\n"), []string{
		"admin revokeKey /keys/KEY ok", "authenticate /api/v1/sandboxes unauthenticated", "KEY deleteSandbox /sandboxes/ID permission_denied",
		"token:ID readFile /sandboxes/ID/files /etc/hostname ok", "admin execStream /sandboxes/ID/exec/stream ok", "admin createSandbox /sandboxes ID ok", "admin createKey /keys KEY ok",
	})
	equal(t, s.script("/", "ramet audit "+b.sandbox.ID+" | wc -l"), "5")
	theirs, _, err := s.tenant().Audit(ctx, ramet.AuditQuery{})
	equal(t, []any{len(theirs), err, strings.Contains(s.log.String(), "a-secret-word")}, []any{0, nil, false})
	contains(t, s.log.String(), `"msg":"request","operation":"createSandbox"`)
}
