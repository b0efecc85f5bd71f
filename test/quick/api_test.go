package quick

import (
	"encoding/json"
	"os"
	"reflect"
	"strings"
	"sync"
	"testing"

	. "ramet/internal/sandbox/sandboxtest"
	ramet "ramet/sdk/go"
)

func TestBadRequestsAreRefusedByName(t *testing.T) {
	serve(t, func(t *testing.T, s *server) {
		in := "/sandboxes/" + s.create(ramet.CreateOptions{}).ID
		for _, c := range []struct {
			method, path, body string
			status             int
			cause              string
		}{
			{"POST", "/sandboxes", `{"cpus": `, 400, "body"},
			{"POST", "/sandboxes", `[]`, 400, "object"},
			{"POST", "/sandboxes", strings.Repeat("[", 100_000), 400, "body"},
			{"POST", "/sandboxes", `{"cpus": "two"}`, 400, "cpus"},
			{"POST", "/sandboxes", `{"cpus": 0}`, 400, "cpus"},
			{"POST", "/sandboxes", `{"cpus": 1.5}`, 400, "cpus"},
			{"POST", "/sandboxes", `{"memory_mib": -1}`, 400, "memory_mib"},
			{"POST", "/sandboxes", `{"memory_mib": 1000000}`, 400, "memory_mib"},
			{"POST", "/sandboxes", `{"disk_mib": 1e30}`, 400, "disk_mib"},
			{"POST", "/sandboxes", `{"memroy_mib": 512}`, 400, "memroy_mib"},
			{"POST", "/sandboxes", `{"isolation": "container"}`, 400, "isolation"},
			{"POST", "/sandboxes", `{"template": "nope"}`, 404, "template"},
			{"POST", "/sandboxes", `{"env": {"A": "` + strings.Repeat("x", 70_000) + `"}}`, 400, "65536"},
			{"POST", in + "/exec", ``, 400, "body"},
			{"POST", in + "/exec", `{}`, 400, "command"},
			{"POST", in + "/exec", `{"command": 1}`, 400, "command"},
			{"POST", in + "/exec", `{"command": "true", "pty": {"columns": 0, "rows": 1}}`, 400, "pty.columns"},
			{"POST", in + "/exec", `{"command": "true", "stdin": "` + strings.Repeat("x", 4<<20) + `"}`, 413, "4194304"},
			{"GET", in + "/files", ``, 400, "path"},
			{"GET", in + "/files?path=a&offest=1", ``, 400, "offest"},
			{"PUT", in + "/files?path=a&mode=999", ``, 400, "mode"},
			{"GET", "/sandboxes?limit=0", ``, 400, "limit"},
			{"GET", "/sandboxes?label=a=50%", ``, 400, "query"},
			{"GET", "/sandboxes?label=a=b;c", ``, 400, "semicolon"},
			{"GET", "/snapshots?limit=&limit=many", ``, 400, "limit: may be given only once"},
			{"PUT", in + "/files?path=a&path=b", ``, 400, "path: may be given only once"},
			{"GET", "/sandboxes/nope", ``, 404, "nope"},
			{"GET", "/nope", ``, 404, "route"},
			{"PUT", "/sandboxes", ``, 405, "POST"},
		} {
			Contains(t, s.httpJSON(c.status, c.method, c.path, c.body)["message"].(string), c.cause)
		}
		for _, header := range []string{"", "Bearer", "Bearer wrong", "Basic " + adminKey} {
			response, body := s.http("POST", "/sandboxes", "{", "Authorization", header)
			Equal(t, response.StatusCode, 401)
			Contains(t, body, "Authorization")
		}
		Equal(t, len(s.httpJSON(200, "GET", "/sandboxes?state=all", "")["sandboxes"].([]any)), 1)
	})
}

func TestRepeatedCreateMakesOneSandbox(t *testing.T) {
	serve(t, func(t *testing.T, s *server) {
		ids := make([]string, 8)
		var all sync.WaitGroup
		for i := range ids {
			all.Go(func() {
				if sandbox, err := s.Create(t.Context(), ramet.CreateOptions{IdempotencyKey: "one"}); err == nil {
					ids[i] = sandbox.ID
				}
			})
		}
		all.Wait()
		running, err := s.List(t.Context(), ramet.Running)
		Must(t, err)
		Equal(t, len(running), 1)
		Equal(t, strings.Join(ids, ""), strings.Repeat(running[0].ID, len(ids)))
		refused(t, ErrorOf(s.Create(t.Context(), ramet.CreateOptions{IdempotencyKey: "one", CPUs: 1})), ramet.Conflict, "different request")
	})
}

func TestOpenAPIDocumentIsCurrent(t *testing.T) {
	serve(t, func(t *testing.T, s *server) {
		committed, err := os.ReadFile("../../docs/openapi.json")
		Must(t, err)
		var want map[string]any
		Must(t, json.Unmarshal(committed, &want))
		served := s.httpJSON(200, "GET", "/openapi.json", "")
		Equal(t, served["openapi"], any("3.1.0"))
		if !reflect.DeepEqual(served, want) {
			t.Fatal("the API has changed; run: bin/ramet openapi >docs/openapi.json")
		}
	})
}

func TestArtifactPagesOutliveTheirCursor(t *testing.T) {
	serve(t, func(t *testing.T, s *server) {
		b := s.create(ramet.CreateOptions{})
		run(t, b, "echo text > file")
		for range 3 {
			Must(t, ErrorOf(b.SaveArtifact(t.Context(), "file", ramet.ArtifactOptions{})))
		}
		seen := 0
		for query := "limit=1"; query != ""; seen++ {
			page := s.httpJSON(200, "GET", "/artifacts?"+query, "")
			Must(t, s.DeleteArtifact(t.Context(), page["artifacts"].([]any)[0].(map[string]any)["id"].(string)))
			if query = ""; page["next"] != nil {
				query = "limit=1&after=" + page["next"].(string)
			}
		}
		Equal(t, seen, 3)
	})
}

func TestLabelsAndPages(t *testing.T) {
	serve(t, func(t *testing.T, s *server) {
		const odd = `it's "a=b", 100% \ é`
		parent := s.create(ramet.CreateOptions{Labels: map[string]string{"run": odd, "team": "a"}})
		children, err := parent.Fork(t.Context(), ramet.ForkOptions{Count: 3})
		Must(t, err)
		other := s.create(ramet.CreateOptions{Labels: map[string]string{"team": "a"}})
		Must(t, ErrorOf(children[0].Pause(t.Context(), ramet.PauseOptions{})))
		Must(t, ErrorOf(children[1].SetLabels(t.Context(), nil)))
		ids := func(client *ramet.Client, filter ramet.Filter) (all []string) {
			for filter.Limit = 2; ; {
				page, next, err := client.Page(t.Context(), filter)
				Must(t, err)
				for _, sandbox := range page {
					all = append(all, sandbox.ID)
				}
				if filter.After = next; next == "" {
					return all
				}
			}
		}
		team, both := map[string]string{"team": "a"}, map[string]string{"team": "a", "run": odd}
		Equal(t, ids(s.Client, ramet.Filter{Labels: team}), []string{other.ID, children[2].ID, parent.ID})
		Equal(t, ids(s.Client, ramet.Filter{Labels: both, State: ramet.AnyState}), []string{children[2].ID, children[0].ID, parent.ID})
		Equal(t, ids(s.Client, ramet.Filter{Labels: both, State: ramet.Paused, Template: "base"}), []string{children[0].ID})
		Equal(t, ids(s.Client, ramet.Filter{Labels: team, Template: "other"}), nil)
		Equal(t, ids(s.tenant(), ramet.Filter{Labels: team}), nil)
		refused(t, ErrorOf(other.SetLabels(t.Context(), map[string]string{"a=b": ""})), ramet.InvalidArgument, "labels")
	})
}
