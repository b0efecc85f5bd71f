package dashboard

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"

	"ramet/internal/api/dashboard/signin"
)

func TestABinaryWithoutTheBundleSaysSo(t *testing.T) {
	answer := httptest.NewRecorder()
	serveFiles(fstest.MapFS{"bundle/README": {}})(answer, httptest.NewRequestWithContext(t.Context(), http.MethodGet, signin.Page, nil))
	if answer.Code != http.StatusNotFound || !strings.Contains(answer.Body.String(), "make build") {
		t.Fatal(answer.Code, answer.Body)
	}
}

func TestATicketWorksOnceAndBriefly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var desk tickets
		expect := func(id, want string) {
			t.Helper()
			if key, err := desk.redeem(id); key != want || (err == nil) != (want != "") {
				t.Fatalf("got %q and %v, want %q", key, err, want)
			}
		}
		others, oldest := desk.issue("other"), desk.issue("key")
		var later []string
		for range maxTickets {
			later = append(later, desk.issue("key"))
		}
		expect("", "")
		expect(oldest, "")
		expect(others, "other")
		expect(later[0], "key")
		expect(later[0], "")
		time.Sleep(signin.TicketLife + time.Second)
		expect(later[1], "")
	})
}
