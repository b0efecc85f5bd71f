//go:build dockerfiles

package test

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"

	ramet "ramet/sdk/go"
)

// sourceTest has a server, and an internet with files and repositories.
type sourceTest struct {
	imageTest
	internet     *internet
	repositories string
}

func TestDockerfilesSources(t *testing.T) {
	w := newInternet(t)
	repositories := w.serveSources()
	s := startServer(t, w.options)
	for name, test := range map[string]func(sourceTest){
		"ignore files":        ignoreFilesOnTheServer,
		"the cache of URLs":   cacheOfURLs,
		"the cache of git":    cacheOfRepositories,
		"the network's rules": rulesForSources,
		"credentials":         credentialsOfSources,
		"failures":            failuresOfSources,
		"plain servers":       repositoriesOnPlainServers,
		"SSH":                 repositoriesOverSSH,
	} {
		t.Run(name, func(t *testing.T) {
			w.saw("")
			test(sourceTest{imageTest{T: t, s: s}, w, repositories})
		})
	}
}

// add builds the template "added" from one ADD.
func (t sourceTest) add(arguments string, options ramet.BuildOptions) error {
	options.Dockerfile = "FROM scratch\nADD " + arguments + " /"
	return errorOf(t.build("added", options))
}

// added returns the files that an ADD gives.
func (t sourceTest) added(arguments string, options ramet.BuildOptions) []string {
	t.Helper()
	must(t.T, t.add(arguments, options))
	return t.regularFilesOf("added")
}

func (t sourceTest) git(arguments ...string) string {
	t.Helper()
	output, err := exec.Command("git", append([]string{"-C", filepath.Join(t.repositories, "app.git")}, arguments...)...).Output()
	must(t.T, err)
	return strings.TrimSpace(string(output))
}

func ignoreFilesOnTheServer(t sourceTest) {
	const dockerfile = "FROM scratch\nCOPY *.txt /"
	files := []member{file("a.txt", ""), file("b.txt", ""), file(".dockerignore", "a.txt"), file("Dockerfile.dockerignore", "b.txt")}
	copied := func(options ramet.BuildOptions, more ...member) []string {
		t.mustBuild("copied", options, slices.Concat(files, more)...)
		return t.regularFilesOf("copied")
	}
	const a, b = "a.txt 644 0 ", "b.txt 644 0 "
	options := ramet.BuildOptions{Dockerfile: dockerfile}
	equal(t.T, copied(options), []string{a})
	equal(t.T, copied(options, file("Dockerfile", "FROM another")), []string{b})
	equal(t.T, copied(ramet.BuildOptions{From: "scratch", Steps: []ramet.BuildStep{{Copy: []string{"*.txt"}, To: "/"}}}), []string{b})
	equal(t.T, copied(ramet.BuildOptions{Dockerfile: dockerfile, Dockerignore: new("")}), []string{a, b})

	twins := append(files, file("Dockerfile", dockerfile), file("twin", dockerfile), file("twin.dockerignore", ""))
	refused(t.T, errorOf(t.build("copied", options, twins...)), ramet.InvalidArgument, "dockerignore: must be given")
	refused(t.T, errorOf(t.build("copied", options, file("Dockerfile.dockerignore", "["))), ramet.InvalidArgument, `Dockerfile.dockerignore: "["`)
}

func cacheOfURLs(t sourceTest) {
	downloads := func(arguments string, options ramet.BuildOptions) int {
		equal(t.T, t.added(arguments, options), []string{"cached 600 0 notes\n"})
		return len(t.internet.saw("GET of a file"))
	}
	const url = "https://ok.test/files/cached"
	equal(t.T, downloads(url, ramet.BuildOptions{}), 1)
	equal(t.T, downloads(url, ramet.BuildOptions{}), 0)
	equal(t.T, downloads(url, ramet.BuildOptions{NoCache: true}), 1)

	checked := fmt.Sprintf("--checksum=sha256:%x %s", sha256.Sum256([]byte("notes\n")), url)
	equal(t.T, downloads(checked, ramet.BuildOptions{}), 1)
	t.internet.saw("request")
	equal(t.T, downloads(checked, ramet.BuildOptions{}), 0)
	equal(t.T, t.internet.saw("request"), nil)
	refused(t.T, t.add(checked, ramet.BuildOptions{Network: only("other.test")}), ramet.InvalidArgument, "network rules")

	must(t.T, errorOf(t.s.tenant().Build(bounded(t.T), "theirs", ramet.BuildOptions{Dockerfile: "FROM scratch\nADD " + checked + " /"})))
	equal(t.T, len(t.internet.saw("GET of a file")), 1)

	t.internet.web.HandleFunc("/changing", func(out http.ResponseWriter, _ *http.Request) {
		version := itoa(len(t.internet.saw("change")))
		out.Header().Set("ETag", `"`+version+`"`)
		_, _ = io.WriteString(out, version)
	})
	t.internet.note("change")
	equal(t.T, t.added("https://ok.test/changing", ramet.BuildOptions{}), []string{"changing 600 0 1"})
	equal(t.T, t.added("https://ok.test/changing", ramet.BuildOptions{}), []string{"changing 600 0 0"})
}

func cacheOfRepositories(t sourceTest) {
	const source = "https://ok.test/git/app.git#moving"
	t.git("branch", "moving", "old")
	first := t.added(source, ramet.BuildOptions{})
	equal(t.T, first, []string{"docs/deep/page 644 0 page\n", "run.sh 755 0 echo ran\n", "version 644 0 first\n"})
	t.internet.saw("request")
	equal(t.T, t.added(source, ramet.BuildOptions{}), first)
	equal(t.T, len(t.internet.saw("/info/refs")), 1) // A fetch would ask for the refs again.

	t.git("branch", "--force", "moving", "main")
	contains(t.T, strings.Join(t.added(source, ramet.BuildOptions{}), ""), "version 644 0 second")

	pinned := "https://ok.test/git/app.git#" + t.git("rev-parse", "old")
	equal(t.T, t.added(pinned, ramet.BuildOptions{}), first)
	t.internet.saw("request")
	equal(t.T, t.added(pinned, ramet.BuildOptions{}), first)
	equal(t.T, t.internet.saw("request"), nil)
}

func rulesForSources(t sourceTest) {
	narrow := ramet.BuildOptions{Network: only("ok.test")}
	refused(t.T, t.add("https://ok.test/redirect?to=https://other.test/", narrow), ramet.InvalidArgument, "network rules")
	refused(t.T, t.add("https://other.test/git/app.git", narrow), ramet.InvalidArgument, "other.test")
	equal(t.T, t.internet.saw("request other.test"), nil)

	// The operator has opened no private address.
	refused(t.T, t.add("https://wiki.corp.test/", ramet.BuildOptions{}), ramet.InvalidArgument, "network rules")
	refused(t.T, t.add("https://wiki.corp.test/git/app.git", ramet.BuildOptions{}), ramet.InvalidArgument, "wiki.corp.test")
	equal(t.T, t.internet.saw("tcp "+intranet), nil)

	refused(t.T, t.add("https://ok.test/", ramet.BuildOptions{Network: ramet.Network{Disabled: true}}), ramet.InvalidArgument, "has no network")
}

func credentialsOfSources(t sourceTest) {
	options := ramet.BuildOptions{Secrets: map[string][]byte{"HTTP_AUTH_HEADER_ok.test": []byte("Bearer " + sourceToken)}}
	must(t.T, t.add("https://ok.test/redirect?to=https://other.test/", options))
	equal(t.T, t.internet.saw("request"), []string{`request ok.test/redirect "Bearer t0ken"`, `request other.test/ ""`})

	// The submodule needs the same login.
	files := strings.Join(t.added("--keep-git-dir https://me:"+sourceToken+"@ok.test/private-git/app.git", ramet.BuildOptions{}), "\n")
	contains(t.T, files, "lib/file 644 0 lib")
	contains(t.T, files, "url = https://ok.test/private-git/lib.git")
	equal(t.T, strings.Contains(files, sourceToken), false)

	log, err := t.build("added", ramet.BuildOptions{Dockerfile: "FROM scratch\nADD https://me:" + sourceToken + "@ok.test/private /"})
	refused(t.T, err, ramet.InvalidArgument, "answered 401")
	equal(t.T, strings.Contains(log+err.Error(), sourceToken), false)

	t.internet.web.HandleFunc("/echo.git/", func(out http.ResponseWriter, r *http.Request) {
		http.Error(out, "not with "+r.Header.Get("Authorization"), http.StatusForbidden)
	})
	options.Secrets["GIT_AUTH_HEADER"] = []byte("Bearer " + sourceToken)
	refused(t.T, t.add("https://ok.test/echo.git", options), ramet.InvalidArgument, "not with ***")
}

func failuresOfSources(t sourceTest) {
	t.internet.web.HandleFunc("/busy", func(out http.ResponseWriter, _ *http.Request) { out.WriteHeader(http.StatusServiceUnavailable) })
	t.internet.web.HandleFunc("/loop", func(out http.ResponseWriter, r *http.Request) { http.Redirect(out, r, "/loop", http.StatusFound) })
	t.internet.web.HandleFunc("/cut", func(out http.ResponseWriter, _ *http.Request) {
		out.Header().Set("Content-Length", "100")
		_, _ = io.WriteString(out, "a part")
	})
	t.internet.web.HandleFunc("/large", func(out http.ResponseWriter, _ *http.Request) { _, _ = out.Write(bytes.Repeat([]byte("x"), 20<<20)) })
	for _, c := range []struct {
		source string
		code   ramet.Code
		cause  string
	}{
		{"https://ok.test/private", ramet.InvalidArgument, "ok.test answered 401 Unauthorized"},
		{"https://ok.test/busy", ramet.Unavailable, "ok.test answered 503"},
		{"https://ok.test/loop", ramet.InvalidArgument, "Maximum (10) redirects"},
		{"http://ok.test/cut", ramet.Unavailable, "94 bytes remaining"},
		{"https://ok.test/large", ramet.NoSpace, "does not fit"},
		{"https://ok.test/redirect?to=file:///etc/passwd", ramet.InvalidArgument, `Protocol "file"`},
		{"https://ok.test/git/app.git#missing", ramet.InvalidArgument, `no branch or tag "missing"`},
		{"https://ok.test/git/app.git#" + strings.Repeat("1", 40), ramet.InvalidArgument, "has no commit"},
		{"https://ok.test/git/app.git#old:outside", ramet.InvalidArgument, `no directory "outside"`},
		{"https://ok.test/private-git/app.git", ramet.InvalidArgument, "could not read Username"},
	} {
		options := ramet.BuildOptions{TemplateSettings: ramet.TemplateSettings{DiskMiB: 16}}
		refused(t.T, t.add(c.source, options), c.code, c.cause)
	}
}

// A server of plain files can send neither a shallow history nor a commit by its id.
func repositoriesOnPlainServers(t sourceTest) {
	t.git("update-server-info")
	files := http.FileServer(http.Dir(filepath.Join(t.repositories, "app.git/.git")))
	t.internet.web.Handle("/plain.git/", http.StripPrefix("/plain.git", files))
	for _, ref := range []string{"v1", t.git("rev-parse", "old")} {
		equal(t.T, t.added("https://ok.test/plain.git#"+ref+":docs", ramet.BuildOptions{}), []string{"deep/page 644 0 page\n"})
	}
}

func repositoriesOverSSH(t sourceTest) {
	accepted, acceptedText := newGitKey(t.T)
	_, otherText := newGitKey(t.T)
	config := &ssh.ServerConfig{PublicKeyCallback: func(_ ssh.ConnMetadata, key ssh.PublicKey) (*ssh.Permissions, error) {
		if !bytes.Equal(key.Marshal(), accepted.PublicKey().Marshal()) {
			return nil, errors.New("unknown key")
		}
		return &ssh.Permissions{}, nil
	}}
	config.AddHostKey(accepted)
	t.internet.serveTCP(22, func(conn *net.TCPConn) { serveGitOverSSH(conn, config, filepath.Join(t.repositories, "app.git")) })

	const source = "git@ok.test:app.git#old:docs"
	refused(t.T, t.add(source, ramet.BuildOptions{}), ramet.InvalidArgument, "no SSH key")
	equal(t.T, t.internet.saw(":22"), nil) // BuildKit's front end tries to ask the server for its key.
	refused(t.T, t.add(source, ramet.BuildOptions{SSH: map[string][]string{"default": {otherText}}}), ramet.InvalidArgument, "Permission denied")
	equal(t.T, t.added(source, ramet.BuildOptions{SSH: map[string][]string{"default": {otherText, acceptedText}}}), []string{"deep/page 644 0 page\n"})
}

func newGitKey(t *testing.T) (_ ssh.Signer, text string) {
	_, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	signer, err := ssh.NewSignerFromKey(private)
	must(t, err)
	block, err := ssh.MarshalPrivateKey(private, "")
	must(t, err)
	return signer, string(pem.EncodeToMemory(block))
}

// serveGitOverSSH answers any command with one repository.
func serveGitOverSSH(conn net.Conn, config *ssh.ServerConfig, repository string) {
	_, channels, requests, err := ssh.NewServerConn(conn, config)
	if err != nil {
		return
	}
	go ssh.DiscardRequests(requests)
	for offered := range channels {
		session, requests, err := offered.Accept()
		if err != nil {
			return
		}
		for request := range requests {
			_ = request.Reply(request.Type == "exec", nil)
			if request.Type == "exec" {
				uploadPack(session, repository)
			}
		}
	}
}

func uploadPack(session ssh.Channel, repository string) {
	defer session.Close() //nolint:errcheck // The client sees how the session has ended.
	command := exec.Command("git", "upload-pack", repository)
	command.Stdout = session
	input, err := command.StdinPipe()
	if err != nil {
		return
	}
	go io.Copy(input, session) //nolint:errcheck // It ends with the session.
	if command.Run() == nil {
		_, _ = session.SendRequest("exit-status", false, make([]byte, 4))
	}
}
