package test

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	ramet "ramet/sdk/go"
)

// foreign makes a request in E2B's or Podflare's protocol, and returns its status. Any goroutine may call it.
func (s *testServer) foreign(method, path, body string) int {
	request, err := http.NewRequestWithContext(bounded(s.t), method, s.url+path, strings.NewReader(body))
	if err != nil {
		s.t.Error(err)
		return 0
	}
	request.Close = true
	request.Header.Set("X-API-Key", adminKey)
	request.Header.Set("Authorization", "Bearer "+adminKey)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		s.t.Error(err)
		return 0
	}
	defer response.Body.Close()
	_, _ = io.Copy(io.Discard, response.Body)
	return response.StatusCode
}

func together(calls ...func()) {
	var all sync.WaitGroup
	for _, call := range calls {
		all.Go(call)
	}
	all.Wait()
}

func TestCallsActWholeOrNotAtAll(t *testing.T) {
	s := startServer(t)
	b := s.box(ramet.CreateOptions{Persistent: true, Network: ramet.Network{Disabled: true}})
	id := b.sandbox.ID

	t.Run("a refused resume", func(t *testing.T) {
		b.pause()
		before := b.describe()
		must(t, s.SetQuota(bounded(t), "default", ramet.Quota{Use: ramet.Use{MemoryMiB: 512}}))
		equal(t, s.foreign("POST", "/v1/spaces/"+id+"/resume", `{"egress": true}`) >= 400, true)
		must(t, s.SetQuota(bounded(t), "default", ramet.Quota{}))
		equal(t, s.foreign("POST", "/sandboxes/"+id+"/connect", `{"timeout": 3000, "memoryMB": 1}`), 400)
		equal(t, b.describe(), before)

		equal(t, s.foreign("POST", "/v1/spaces/"+id+"/resume", `{"egress": true, "timeout_seconds": 600}`), 200)
		after := b.describe()
		equal(t, []any{after.State, after.Network.Disabled, after.Idle.Delete}, []any{ramet.Running, false, true})
		equal(t, s.foreign("POST", "/v1/spaces/"+id+"/resume", `{"egress": false}`), 404)
		equal(t, s.foreign("DELETE", "/v1/spaces/"+id, ""), 404)
		equal(t, s.foreign("POST", "/sandboxes/"+id+"/connect", `{"timeout": 3000, "memoryMB": 1}`), 400)
		equal(t, b.describe(), after)
	})

	t.Run("a resume with a new size", func(t *testing.T) {
		onlyOnGVisor(t, "resizing memory")
		b.pause()
		equal(t, s.foreign("POST", "/sandboxes/"+id+"/connect", `{"timeout": 600, "memoryMB": 512, "cpuCount": 1}`), 201)
		equal(t, []any{b.describe().MemoryMiB, b.run("nproc")}, []any{512, "1"})
	})

	t.Run("settings at once", func(t *testing.T) {
		for round := 1; round <= 20; round++ {
			after := time.Duration(round) * time.Hour
			setOnly := func(network ramet.Network, field string) func() {
				return func() {
					if _, err := b.sandbox.SetNetwork(bounded(t), network, field); err != nil {
						t.Error(err)
					}
				}
			}
			together(
				func() { s.foreign("PUT", "/sandboxes/"+id+"/paused-retention", `{"pausedRetentionSeconds": 60}`) },
				func() { _, _ = b.sandbox.SetIdle(bounded(t), ramet.Idle{After: after, DeletePausedAfter: time.Minute}) },
				setOnly(ramet.Network{Egress: ramet.Egress{MaxConnections: round}, Wake: true}, "max_connections"),
				setOnly(ramet.Network{PublicPorts: []int{round}}, "public_ports"),
			)
			now := b.describe()
			equal(t, now.Idle, ramet.Idle{After: after, DeletePausedAfter: time.Minute})
			equal(t, now.Network, ramet.Network{Egress: ramet.Egress{MaxConnections: round}, PublicPorts: []int{round}})
		}
		refused(t, errorOf(b.sandbox.SetNetwork(bounded(t), ramet.Network{}, "Egress")), ramet.InvalidArgument, "not the name of a field")
	})

	t.Run("secrets at once", func(t *testing.T) {
		for range 10 {
			statuses := make([]int, 2)
			create := func(i int) func() {
				return func() { statuses[i] = s.foreign("POST", "/secrets", `{"name": "key", "value": "first"}`) }
			}
			together(create(0), create(1))
			equal(t, slices.Sorted(slices.Values(statuses)), []int{201, 409})
			equal(t, s.foreign("POST", "/secrets/key", `{"value": "second"}`), 200)
			together(func() { s.foreign("POST", "/secrets/key", `{"value": "third"}`) }, func() { s.foreign("DELETE", "/secrets/key", "") })
			equal(t, s.foreign("GET", "/secrets/key", ""), 404)
		}
	})
}
