package test

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"ramet/internal/app/bench"
	ramet "ramet/sdk/go"
)

func TestBenchComparesProviders(t *testing.T) {
	w, dir := newInternet(t), t.TempDir()
	s := startServer(t, w.options)
	output, err := s.shell(dir, `eval "$(ramet env)"; NODE_PATH=`+tools+`/clients/node_modules ramet bench --json --html page.html --scale 0.01 --settle 0 --threshold 0 \
		--outbound http://ok.test/ --workload 'seq 9 >n && gzip n' --provider ramet --provider e2b --provider podflare --provider computesdk:e2b --provider computesdk:none \
		--provider '<b>=read -r _; echo "{\"number\":1}"; read -r _; echo "{\"number\":2,\"error\":\"no key\"}"' --provider mute=true`).Output()
	must(t, err)
	var report bench.Report
	must(t, json.Unmarshal(output, &report))
	counts := make(map[string]int)
	for _, series := range report.Series {
		if counts[series.Provider]++; series.Stats.Min <= 0 {
			t.Errorf("%+v", series)
		}
	}
	delete(counts, "")
	equal(t, counts, map[string]int{"ramet": 33, "e2b": 15, "podflare": 14, "computesdk:e2b": 13, "no sandbox": 3})
	equal(t, []any{len(report.Verdicts), report.Verdicts[0].Passed, len(w.saw("request ok.test/"))}, []any{4, false, 4})
	page, err := os.ReadFile(dir + "/page.html")
	must(t, err)
	for _, part := range []string{"computesdk:none: Error: Cannot find module", "&lt;b&gt;: no key", "mute: the adapter has ended", "ComputeSDK has no fork", "<polyline"} {
		contains(t, string(page), part)
	}
	equal(t, []bool{strings.Contains(string(page), "ZgotmplZ"), strings.Contains(string(page), "src=")}, []bool{false, false})
	running, err := s.List(bounded(t), ramet.Running)
	equal(t, []any{len(running), err}, []any{0, nil})
	contains(t, s.script("/", "E2B_API_KEY= ramet bench --scale 0.01 --provider e2b at-once"), "Not measured: e2b: E2B_API_KEY is not set")
}
