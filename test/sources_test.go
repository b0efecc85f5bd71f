package test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"net/http/cgi"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	ramet "ramet/sdk/go"
)

// TestBuildSources has the quick checks. TestDockerfilesSources has the rest.
func TestBuildSources(t *testing.T) {
	w := newInternet(t)
	w.serveSources()
	test := imageTest{T: t, s: startServer(t, w.options)}

	const dockerfile = `FROM scratch
COPY . /app
ADD https://ok.test/private /
ADD https://ok.test/private-git/app.git#v1:docs /docs
`
	secrets := map[string][]byte{"HTTP_AUTH_TOKEN_ok.test": []byte(sourceToken), "GIT_AUTH_TOKEN": []byte(sourceToken)}
	foreign := file("main", "main")
	foreign.Uid = 501
	test.mustBuild("app", ramet.BuildOptions{Dockerfile: dockerfile, Secrets: secrets},
		foreign,
		file(".env", "ignored"),
		file(".dockerignore", "main\n"),
		file("ci/app.Dockerfile", strings.ReplaceAll(dockerfile, "\n", "\r\n")),
		file("ci/app.Dockerfile.dockerignore", "\ufeff.*\r\nci\r\n"),
	)
	equal(t, test.regularFilesOf("app"), []string{"app/main 644 0 main", "docs/deep/page 644 0 page\n", "private 600 0 private\n"})

	w.saw("request")
	_, err := test.build("app", ramet.BuildOptions{Dockerfile: "FROM scratch\nADD https://ok.test/empty /", Network: only("other.test")})
	refused(t, err, ramet.InvalidArgument, "network rules")
	equal(t, w.saw("request"), nil)
}

// regularFilesOf returns the name, mode, owner and content of each file of a template.
func (t imageTest) regularFilesOf(template string) (files []string) {
	t.Helper()
	exported, err := t.s.ExportImage(bounded(t.T), "template:"+template, ramet.ExportImageOptions{})
	must(t.T, err)
	defer exported.Close()
	_, layers := readImageArchive(t.T, exported)
	for header, content := range entriesOf(t.T, bytes.NewReader(layers[0])) {
		if header.Typeflag == tar.TypeReg {
			files = append(files, fmt.Sprintf("%s %o %d %s", header.Name, header.Mode, header.Uid, content))
		}
	}
	return files
}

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

func entriesOf(t *testing.T, packed io.Reader) iter.Seq2[*tar.Header, []byte] {
	return func(yield func(*tar.Header, []byte) bool) {
		archive := tar.NewReader(packed)
		for {
			header, err := archive.Next()
			if errors.Is(err, io.EOF) {
				return
			}
			must(t, err)
			content, err := io.ReadAll(archive)
			must(t, err)
			if !yield(header, content) {
				return
			}
		}
	}
}

// readImageArchive reads what docker load takes.
func readImageArchive(t *testing.T, packed io.Reader) (config map[string]any, layers [][]byte) {
	contents := make(map[string][]byte)
	for header, content := range entriesOf(t, packed) {
		contents[header.Name] = content
	}
	var manifests []struct {
		Config string
		Layers []string
	}
	must(t, json.Unmarshal(contents["manifest.json"], &manifests))
	var image struct{ Config map[string]any }
	must(t, json.Unmarshal(contents[manifests[0].Config], &image))
	for _, name := range manifests[0].Layers {
		layers = append(layers, contents[name])
	}
	return image.Config, layers
}
