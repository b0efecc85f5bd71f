package test

import (
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"net/http/cgi"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// sourceToken opens what is private on the sites of serveSources.
const sourceToken = "t0ken"

// serveSources gives all sites files and git repositories for builds to add. It returns the directory of the repositories.
func (w *internet) serveSources() string {
	t := w.t
	w.web.HandleFunc("/files/", func(out http.ResponseWriter, r *http.Request) {
		out.Header().Set("ETag", `"notes"`)
		w.note("%s of a file", r.Method)
		http.ServeContent(out, r, "", time.Unix(1500000000, 0), strings.NewReader("notes\n"))
	})
	w.web.HandleFunc("/empty", func(http.ResponseWriter, *http.Request) {})
	w.web.HandleFunc("/encoded", func(out http.ResponseWriter, _ *http.Request) {
		out.Header().Set("Content-Encoding", "gzip")
		compressed := gzip.NewWriter(out)
		_, _ = io.WriteString(compressed, "decoded\n")
		_ = compressed.Close()
	})
	archive := tarOf(t, dir("in"), file("in/side", "inside\n"))
	w.web.HandleFunc("/archive.tar", func(out http.ResponseWriter, r *http.Request) {
		http.ServeContent(out, r, "", time.Time{}, bytes.NewReader(archive))
	})
	w.web.HandleFunc("/private", func(out http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+sourceToken {
			out.WriteHeader(http.StatusUnauthorized)
		}
		_, _ = io.WriteString(out, "private\n")
	})
	return w.serveRepositories()
}

func (w *internet) serveRepositories() string {
	repositories := w.t.TempDir()
	runScript(w.t, repositories, "testdata/repositories.sh")
	git, err := exec.LookPath("git")
	must(w.t, err)
	backendAt := func(root string) http.Handler {
		return &cgi.Handler{Path: git, Args: []string{"http-backend"}, Root: root, Env: []string{"GIT_PROJECT_ROOT=" + repositories, "GIT_HTTP_EXPORT_ALL=1"}}
	}
	w.web.Handle("/git/", backendAt("/git"))
	w.web.HandleFunc("/private-git/", func(out http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != sourceToken {
			out.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			out.WriteHeader(http.StatusUnauthorized)
			return
		}
		backendAt("/private-git").ServeHTTP(out, r)
	})
	return repositories
}

// runScript runs a script of the tests in a directory.
func runScript(t *testing.T, dir, script string, arguments ...string) {
	t.Helper()
	script, err := filepath.Abs(script)
	must(t, err)
	command := exec.Command(script, arguments...)
	command.Dir = dir
	if output, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
}
