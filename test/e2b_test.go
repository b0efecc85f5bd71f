package test

import (
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
)

// askE2B makes a request of E2B's control plane with the admin key. Several may run at once.
func askE2B(t *testing.T, url, method, body string) (status int, answer map[string]any) {
	request, err := http.NewRequestWithContext(bounded(t), method, url, strings.NewReader(body))
	if err != nil {
		t.Error(err)
		return 0, nil
	}
	request.Close = true
	request.Header.Set("X-API-Key", adminKey)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Error(err)
		return 0, nil
	}
	defer response.Body.Close()
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil && err != io.EOF {
		t.Error(err)
	}
	return response.StatusCode, answer
}

func (s *testServer) e2b(want int, method, path, body string) map[string]any {
	s.t.Helper()
	status, answer := askE2B(s.t, s.url+path, method, body)
	if status != want {
		s.t.Fatalf("%s %s %s: %d %v", method, path, body, status, answer)
	}
	return answer
}

// ruleFor returns E2B's rules that send a secret to a host.
func ruleFor(host, secret string) string {
	return `"rules": {"` + host + `": [{"transform": {"headers": {"Authorization": "${e2b.secrets.` + secret + `}"}}}]}`
}

func TestARefusedRequestBindsNoSecret(t *testing.T) {
	s := startServer(t)
	s.e2b(201, "POST", "/secrets", `{"name": "first", "value": "one"}`)
	s.e2b(201, "POST", "/secrets", `{"name": "second", "value": "two"}`)

	mistaken := `"network": {` + ruleFor("mistake.test", "first") + `}`
	s.e2b(400, "POST", "/v2/sandboxes", `{"memoryMB": 99999999, `+mistaken+`}`)
	s.e2b(404, "POST", "/v2/sandboxes", `{"volumeMounts": [{"name": "missing", "path": "/data"}], `+mistaken+`}`)
	made := s.e2b(201, "POST", "/v2/sandboxes", `{"network": {`+ruleFor("api.ok.test", "first")+`}}`)
	contains(t, s.e2b(403, "POST", "/v2/sandboxes", `{`+mistaken+`}`)["message"].(string), "only to api.ok.test:443")

	network := "/sandboxes/" + made["sandboxID"].(string) + "/network"
	s.e2b(400, "PUT", network, `{"allowOut": ["not a rule"], "denyOut": ["0.0.0.0/0"], `+ruleFor("mistake.test", "second")+`}`)
	s.e2b(204, "PUT", network, `{`+ruleFor("api.ok.test", "second")+`}`)
	contains(t, s.e2b(403, "PUT", network, `{`+ruleFor("mistake.test", "second")+`}`)["message"].(string), "only to api.ok.test:443")
}

func TestOneOfSeveralE2BPausesSucceeds(t *testing.T) {
	s := startServer(t)
	pause := s.url + "/sandboxes/" + s.box(usual).sandbox.ID + "/pause"
	statuses := make([]int, 4)
	var all sync.WaitGroup
	for i := range statuses {
		all.Go(func() { statuses[i], _ = askE2B(t, pause, "POST", `{}`) })
	}
	all.Wait()
	slices.Sort(statuses)
	if !slices.Equal(statuses, []int{204, 409, 409, 409}) {
		t.Fatal(statuses)
	}
}

func TestE2BDeletesAVolumeOnlyByItsOwnID(t *testing.T) {
	s := startServer(t)
	earlier := "/volumes/" + s.e2b(201, "POST", "/volumes", `{"name": "v"}`)["volumeID"].(string)
	s.e2b(204, "DELETE", earlier, "")
	later := "/volumes/" + s.e2b(201, "POST", "/volumes", `{"name": "v"}`)["volumeID"].(string)
	s.e2b(404, "DELETE", earlier, "")
	s.e2b(200, "GET", later, "")
}
