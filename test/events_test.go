package test

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	ramet "ramet/sdk/go"
)

func TestEventsSayWhatHappenedAndWhy(t *testing.T) {
	s := startServerProcess(t)
	ctx := bounded(t)
	s.box(usual) // before the stream
	stream, err := s.FollowEvents(ctx, ramet.EventFilter{})
	must(t, err)
	defer stream.Close()
	var seen []ramet.Event
	expect := func(want ...string) {
		t.Helper()
		for _, each := range want {
			event, err := stream.Next()
			equal(t, []any{event.Type + " " + event.Data.Reason, err}, []any{each, nil})
			seen = append(seen, event)
		}
	}
	b := s.box(ramet.CreateOptions{Name: "mine", Labels: map[string]string{"a": "<b>"}})
	b.pause()
	b.run("true")
	b.resize(ramet.Size{DiskMiB: 30000})
	snapshot, err := b.sandbox.Snapshot(ctx, ramet.SnapshotOptions{})
	must(t, err)
	must(t, errorOf(b.sandbox.RollBack(ctx, snapshot.ID)))
	must(t, s.DeleteSnapshot(ctx, snapshot.ID))
	child := b.fork(1)[0]
	s.kill()
	s.startProcess()
	must(t, errorOf(child.sandbox.SetTTL(ctx, time.Millisecond)))
	expect("sandbox.created requested", "sandbox.paused requested", "sandbox.resumed used", "sandbox.resized requested", "snapshot.created requested",
		"sandbox.replaced rolled_back", "snapshot.deleted requested", "sandbox.created forked", "sandbox.ended expired")
	equal(t, seen[1].Data, ramet.EventData{Project: "default", SandboxID: b.sandbox.ID, Name: "mine", Labels: map[string]string{"a": "<b>"}, Reason: "requested"})
	must(t, s.stop())
	s.startProcess()
	must(t, errorOf(b.sandbox.SetIdle(ctx, ramet.Idle{After: time.Second})))
	expect("sandbox.paused idle")

	listed, err := s.Events(ctx, ramet.EventFilter{After: seen[0].ID})
	equal(t, []any{listed, err}, []any{seen[1:], nil})
	listed, err = s.Events(ctx, ramet.EventFilter{Sandbox: "mine", Types: []string{"sandbox.paused", "sandbox.ended"}})
	equal(t, []any{listed, err}, []any{[]ramet.Event{seen[1], seen[9]}, nil})
	listed, err = s.tenant().Events(ctx, ramet.EventFilter{Sandbox: b.sandbox.ID})
	equal(t, []any{len(listed), err}, []any{0, nil})
	refused(t, errorOf(s.FollowEvents(ctx, ramet.EventFilter{Types: []string{"paused"}})), ramet.InvalidArgument, "sandbox.paused")
	refused(t, errorOf(s.Events(ctx, ramet.EventFilter{After: "12"})), ramet.InvalidArgument, "after")
	contains(t, s.script("/", "ramet events mine | tail -1"), "idle: it was idle for 1s")
}

func TestWebhooksAreSignedRetriedAndSurviveACrash(t *testing.T) {
	var mu sync.Mutex
	var verifier *standardwebhooks.Webhook
	status, attempts, taken := http.StatusInternalServerError, 0, make(map[string]string)
	locked := func(do func()) {
		mu.Lock()
		defer mu.Unlock()
		do()
	}
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		var event ramet.Event
		locked(func() {
			if err := verifier.Verify(body, r.Header); err != nil || json.Unmarshal(body, &event) != nil || event.ID != r.Header.Get("Webhook-Id") || r.URL.Path != "/hook" {
				t.Errorf("%s %s: %v", r.URL, body, err)
			}
			if attempts++; status == http.StatusOK {
				taken[event.ID] = event.Type
			}
			w.Header().Set("Location", "/elsewhere")
			w.WriteHeader(status)
		})
	}))
	defer receiver.Close()
	s := startServerProcess(t)
	ctx, address := bounded(t), receiver.URL+"/hook"
	refused(t, errorOf(s.CreateWebhook(ctx, address)), ramet.PermissionDenied, "egress rules")
	refused(t, errorOf(s.CreateWebhook(ctx, "file:///etc/passwd")), ramet.InvalidArgument, "url")
	open := "ramet ceiling default --open host.internal:" + receiver.URL[strings.LastIndex(receiver.URL, ":")+1:]
	s.script("/", open)
	webhook, err := s.CreateWebhook(ctx, address, "sandbox.created", "sandbox.ended")
	must(t, err)
	locked(func() { verifier, err = standardwebhooks.NewWebhook(webhook.Secret) })
	must(t, err)
	state := func() ramet.Webhook {
		all, err := s.Webhooks(ctx)
		must(t, err)
		return all[0]
	}
	awaitFailure := func(text string) {
		t.Helper()
		eventually(t, "a delivery fails with "+text, func() bool { return strings.Contains(state().LastError, text) })
	}
	awaitAll := func(count int) {
		t.Helper()
		must(t, s.RetryWebhook(ctx, webhook.ID))
		eventually(t, "all is delivered", func() bool { return state().Pending == 0 })
		locked(func() { equal(t, len(taken), count) })
	}

	b := s.box(usual)
	awaitFailure("500")
	locked(func() { status = http.StatusTemporaryRedirect })
	awaitFailure("307") // by itself
	b.pause()
	must(t, b.sandbox.Delete(ctx))
	s.kill()
	locked(func() { status = http.StatusOK })
	s.startProcess()
	awaitAll(2)

	// The rules of the moment hold for each delivery.
	s.script("/", "ramet ceiling default --reset")
	s.box(usual)
	awaitFailure("egress rules")
	s.script("/", open)
	awaitAll(3)
	refused(t, s.tenant().DeleteWebhook(ctx, webhook.ID), ramet.NotFound, "no webhook")
	equal(t, state().Secret, "")
	s.script("/", "ramet webhook rm "+webhook.ID)
}
