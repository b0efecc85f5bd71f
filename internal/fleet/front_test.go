package fleet

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

// lostOwner has one sandbox, whose record names the node "lost" until that node's records are freed.
type lostOwner struct {
	fakeRecords
	Sandboxes
	// nodeOnceFreed is where the sandbox is located afterwards.
	nodeOnceFreed string
	isFreed       bool
}

func (l *lostOwner) FreeLost(context.Context) error {
	l.isFreed = true
	return nil
}

func (l *lostOwner) Locate(context.Context, string, string, bool) (string, func(), error) {
	if l.isFreed {
		return l.nodeOnceFreed, func() {}, nil
	}
	return "lost", func() {}, nil
}

func TestRequestJustAfterItsNodeIsDeclaredLost(t *testing.T) {
	for name, each := range map[string]struct {
		nodeOnceFreed string
		status        int
		body          string
	}{
		"any node can resume the sandbox":  {"here", http.StatusOK, "served"},
		"its volumes are on the lost node": {"lost", http.StatusServiceUnavailable, `{"code":"unavailable","error":"node lost is lost"`},
	} {
		t.Run(name, func(t *testing.T) {
			records := &lostOwner{nodeOnceFreed: each.nodeOnceFreed}
			records.members = []Member{reporting("here", 1), {Name: "lost", Lost: true}}
			n := nodeAmong(t, records.members...)
			n.store = records
			n.parts.Sandboxes = records
			locate := func(*http.Request) Target { return Target{Sandbox: "work", NeedsNoLease: true} }
			local := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("served")) })

			answer := httptest.NewRecorder()
			n.Front(locate, local).ServeHTTP(answer, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil))
			if answer.Code != each.status || !strings.HasPrefix(answer.Body.String(), each.body) {
				t.Errorf("got %d %s, want %d %s", answer.Code, answer.Body, each.status, each.body)
			}
		})
	}
}
