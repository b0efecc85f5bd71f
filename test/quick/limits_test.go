package quick

import (
	"sync"
	"testing"
	"time"

	. "ramet/internal/sandbox/sandboxtest"
	ramet "ramet/sdk/go"
)

func TestLifetime(t *testing.T) {
	serve(t, func(t *testing.T, s *server) {
		ttl := 2 * time.Second
		brief, extended := s.create(ramet.CreateOptions{TTL: ttl}), s.create(ramet.CreateOptions{TTL: ttl})
		Must(t, ErrorOf(extended.SetTTL(t.Context(), time.Hour)))
		result, err := brief.Run(t.Context(), "echo partial; sleep 1000")
		Must(t, err)
		Equal(t, []any{result.Outcome, result.Stdout}, []any{ramet.SandboxLost, "partial\n"})
		Contains(t, result.Detail, "time to live")
		ended, err := s.Get(t.Context(), brief.ID)
		Must(t, err)
		Equal(t, []any{ended.State, ended.EndReason}, []any{ramet.Ended, "expired"})
		refused(t, ErrorOf(brief.Run(t.Context(), "true")), ramet.SandboxEnded, "expired")
		Must(t, brief.Delete(t.Context()))
		refused(t, ErrorOf(s.Get(t.Context(), brief.ID)), ramet.NotFound, "deleted")

		time.Sleep(time.Until(extended.ExpiresAt.Add(100 * time.Millisecond)))
		Equal(t, run(t, extended, "echo alive"), "alive\n")
	})
}

func TestFullHostQueuesAndThenRefuses(t *testing.T) {
	serve(t, func(t *testing.T, s *server) {
		first := s.create(ramet.CreateOptions{})
		s.create(ramet.CreateOptions{})
		response, body := s.http("POST", "/sandboxes", "{}")
		Equal(t, []any{response.StatusCode, response.Header.Get("Retry-After")}, []any{503, "1"})
		Contains(t, body, "2048 MiB of memory is promised")
		refused(t, ErrorOf(s.Create(t.Context(), ramet.CreateOptions{MemoryMiB: 4096})), ramet.InvalidArgument, "memory_mib")

		var queued sync.WaitGroup
		var err error
		queued.Go(func() { _, err = s.Create(t.Context(), ramet.CreateOptions{}) })
		time.Sleep(100 * time.Millisecond)
		Must(t, first.Delete(t.Context()))
		queued.Wait()
		Must(t, err)
	}, func(o *Config) {
		o.Limits.MemoryMiB = 1024
		o.Limits.MemoryOvercommit = 2
		o.Limits.QueueTimeout = 2 * time.Second
	})
}

func TestRateLimitIsToldAndWaitedFor(t *testing.T) {
	serve(t, func(t *testing.T, s *server) {
		key := s.httpJSON(201, "POST", "/keys", `{}`)["secret"].(string)
		Must(t, s.SetQuota(t.Context(), "default", ramet.Quota{RequestsPerSecond: 1}))
		eventually(t, "a request is refused", func() bool {
			response, _ := s.http("GET", "/sandboxes", "", "Authorization", "Bearer "+key)
			s.httpJSON(200, "GET", "/sandboxes", "")
			return response.StatusCode == 429 && response.Header.Get("Retry-After") == "1"
		})
		made, err := s.clientWith(key).Create(t.Context(), ramet.CreateOptions{})
		Must(t, err)
		Must(t, ErrorOf(made.Files().Write(t.Context(), "a", []byte("whole"))))
		Equal(t, run(t, made, "cat a"), "whole")
	})
}
