package ramet

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestReadOutlastsAProxysErrorAndABrokenBody(t *testing.T) {
	answers := make(chan func(http.ResponseWriter), 3)
	answers <- func(w http.ResponseWriter) {
		w.Header().Set("Content-Length", "5")
		_, _ = io.WriteString(w, "wh")
	}
	answers <- func(w http.ResponseWriter) { http.Error(w, "<html>", http.StatusBadGateway) }
	answers <- func(w http.ResponseWriter) { _, _ = io.WriteString(w, "whole") }
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { (<-answers)(w) }))
	defer server.Close()
	data, err := NewClient(Config{URL: server.URL, APIKey: "key"}).Sandbox("one").Files().Read(t.Context(), "file")
	if string(data) != "whole" || err != nil {
		t.Errorf("got %q, %v", data, err)
	}
}

func TestAStreamThatBreaksOffIsNotWholeAndHasItsCause(t *testing.T) {
	for _, cause := range []Code{ImageUnavailable, NotFound} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Query().Get("offset") == "5" {
				w.Header().Set("Content-Type", "application/json")
				w.WriteHeader(http.StatusServiceUnavailable)
				_, _ = fmt.Fprintf(w, `{"code":%q,"message":"why"}`, cause)
				return
			}
			_, _ = io.WriteString(w, "wh")
			_ = http.NewResponseController(w).Flush()
			panic(http.ErrAbortHandler)
		}))
		defer server.Close()
		stream, err := NewClient(Config{URL: server.URL, APIKey: "key"}).Sandbox("one").Files().Open(t.Context(), "file", 3)
		if err != nil {
			t.Fatal(err)
		}
		defer stream.Close()
		_, err = io.ReadAll(stream)
		if err == nil || Is(err, cause) != (cause == ImageUnavailable) {
			t.Errorf("with the answer %s, got %v", cause, err)
		}
	}
}
