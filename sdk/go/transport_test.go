package ramet

import (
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
