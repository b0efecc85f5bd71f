package test

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"strings"
	"testing"

	"ramet/internal/app/server"
	ramet "ramet/sdk/go"
)

const secretValue = "tok_9f8e7d6c5b4a39281706"

var basicSecret = "Basic " + base64.StdEncoding.EncodeToString([]byte("bot:"+secretValue))

// servePackages adds a git server, a Python index and an npm registry, which all want the secret.
func (w *internet) servePackages() {
	t, repositories := w.t, w.t.TempDir()
	guarded := func(pattern, authorization string, handler http.Handler) {
		host, _, _ := strings.Cut(pattern, "/")
		w.name(host, "A "+siteA)
		w.web.HandleFunc(pattern, func(out http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Authorization") != authorization {
				http.Error(out, "who are you?", http.StatusForbidden)
			} else {
				handler.ServeHTTP(out, r)
			}
		})
	}
	content := func(mediaType string, data []byte) http.Handler {
		return http.HandlerFunc(func(out http.ResponseWriter, _ *http.Request) {
			out.Header().Set("Content-Type", mediaType)
			_, _ = out.Write(data)
		})
	}
	git, err := exec.LookPath("git")
	must(t, err)
	must(t, exec.Command(git, "init", "--bare", "-b", "main", repositories+"/app.git").Run())
	guarded("git.ok.test/", basicSecret, &cgi.Handler{
		Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + repositories, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=bot"},
	})

	var wheel, tarball bytes.Buffer
	zipped := zip.NewWriter(&wheel)
	for name, text := range map[string]string{
		"tiny.py": "word = 'from pip'", "tiny-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n", "tiny-1.0.dist-info/RECORD": "",
		"tiny-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
	} {
		file, err := zipped.Create(name)
		must(t, err)
		must(t, errorOf(io.WriteString(file, text)))
	}
	must(t, zipped.Close())
	guarded("pypi.ok.test/simple/tiny/", basicSecret, content("text/html", []byte(`<!DOCTYPE html><a href="/tiny-1.0-py3-none-any.whl">tiny-1.0-py3-none-any.whl</a>`)))
	guarded("pypi.ok.test/tiny-1.0-py3-none-any.whl", basicSecret, content("application/zip", wheel.Bytes()))

	packed := gzip.NewWriter(&tarball)
	archive := tar.NewWriter(packed)
	for name, text := range map[string]string{"package/package.json": `{"name": "tiny", "version": "1.0.0"}`, "package/index.js": `module.exports = "from npm"`} {
		must(t, archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(text))}))
		must(t, errorOf(io.WriteString(archive, text)))
	}
	must(t, errors.Join(archive.Close(), packed.Close()))
	guarded("npm.ok.test/tiny", "Bearer "+secretValue, content("application/json", []byte(
		`{"name": "tiny", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {"name": "tiny", "version": "1.0.0", "dist": {"tarball": "https://npm.ok.test/tiny.tgz"}}}}`)))
	guarded("npm.ok.test/tiny.tgz", "Bearer "+secretValue, content("application/gzip", tarball.Bytes()))
}

func TestSecrets(t *testing.T) {
	w := newInternet(t)
	w.servePackages()
	w.web.HandleFunc("/echo", func(out http.ResponseWriter, r *http.Request) {
		out.Header().Set("X-Seen", r.Header.Get("Authorization"))
		out.WriteHeader(http.StatusEarlyHints)
		out.Header().Set("Content-Type", "application/json")
		out.Header().Set(http.TrailerPrefix+"X-Trailing", r.Header.Get("Authorization"))
		var body io.Writer = out
		if r.Header.Get("Accept-Encoding") == "gzip" {
			out.Header().Set("Content-Encoding", "gzip")
			packed := gzip.NewWriter(out)
			defer func() { _ = packed.Close() }()
			body = packed
		}
		_, _ = fmt.Fprint(body, r.Header.Get("Authorization"), r.Header.Get("X-Api-Key"))
	})
	// Only the host trusts the sites. What works inside does so through the gateway's own certificate.
	t.Setenv("SSL_CERT_FILE", w.authority.file)
	s := startServer(t, func(o *server.Options) { o.Network.Resolvers = []string{resolverAddress} })
	set := func(name, value string, binding ramet.Binding) {
		must(t, errorOf(s.SetSecret(bounded(t), name, value, binding)))
	}
	set("API_TOKEN", secretValue, ramet.Binding{Hosts: []string{"api.ok.test", "npm.ok.test"}})
	set("packages", secretValue, ramet.Binding{Hosts: []string{"git.ok.test", "pypi.ok.test"}, Username: "bot"})
	withSecrets := ramet.Network{Secrets: []string{"API_TOKEN", "packages"}}
	lastRequest := func(to string) string {
		requests := append([]string{"none"}, w.saw("request "+to)...)
		return requests[len(requests)-1]
	}
	withSecret, withNone := fmt.Sprintf(`request api.ok.test/ "Bearer %s"`, secretValue), `request api.ok.test/ ""`

	t.Run("real clients", func(t *testing.T) {
		b := s.box(ramet.CreateOptions{Network: withSecrets})
		b.t = t
		for _, client := range []string{
			"curl -fsS --http1.1 https://api.ok.test", `sudo curl -fsS --http2 -H "Authorization: Bearer $API_TOKEN" https://api.ok.test`,
			`python3 -c 'import urllib.request as r; r.urlopen("https://api.ok.test")'`, `python3 -c 'from pip._vendor import requests; requests.get("https://api.ok.test")'`,
		} {
			b.run(client)
			equal(t, lastRequest("api"), withSecret)
		}
		equal(t, b.run(`set -e; git init -q -b main app; cd app; echo from git >f; git add f; git -c user.name=a -c user.email=a@a.test commit -qm f
			git push -q https://git.ok.test/app.git main; git clone -q https://git.ok.test/app.git copy; cat copy/f
			pip -q install --disable-pip-version-check --no-compile -i https://pypi.ok.test/simple tiny; python3 -c 'import tiny; print(tiny.word)'
			npm install --silent --no-audit --no-update-notifier --registry https://npm.ok.test tiny; node -p 'require("tiny")'`), "from git\nfrom pip\nfrom npm")

		seen := b.run("env; curl -s https://git.ok.test/ -X TRACE; for how in --compressed --http1.1; do curl -s -D - $how https://api.ok.test/echo; done")
		contains(t, seen, "its method is not passed on")
		contains(t, seen, "API_TOKEN=ramet-gateway-adds-this-secret")
		equal(t, strings.Count(seen, "Bearer "+strings.Repeat("*", len(secretValue))) >= 5, true)
		_, listed := s.http("GET", "/secrets", "")
		record, _ := b.traffic()
		everything := []string{seen, listed, record, s.log.String(), string(s.export(b.snapshot("").ID))}
		for _, name := range glob(s.dataDir + "/ramet.db*") {
			stored, err := os.ReadFile(name)
			must(t, err)
			everything = append(everything, string(stored))
		}
		for i, text := range everything {
			if strings.Contains(text, secretValue) || strings.Contains(text, basicSecret[6:]) {
				t.Errorf("place %d has the secret", i)
			}
		}
	})

	t.Run("only its hosts", func(t *testing.T) {
		b := s.box(ramet.CreateOptions{Network: withSecrets})
		b.t = t
		w.saw("")
		const untrusted = "exit 60"
		equal(t, b.curl("https://other.test"), untrusted)
		contains(t, b.curl("-k https://other.test -w '%{certs}'"), "Test authority")
		equal(t, b.curl("http://api.ok.test"), "api.ok.test at "+siteA)
		equal(t, b.curl("-kL https://api.ok.test/redirect?to=https://evil.test"), "evil.test at "+impostor)
		contains(t, b.curl("--resolve api.ok.test:443:"+impostor+" https://api.ok.test"), "certificate is not trusted for this name")
		contains(t, b.curl("https://api.ok.test -H 'Host: shared.test'"), "its Host is not the name that its TLS gave")
		equal(t, b.curl("-k https://shared.test -H 'Host: api.ok.test'"), "api.ok.test at "+siteA)
		equal(t, w.saw(secretValue), []string{fmt.Sprintf(`request api.ok.test/redirect "Bearer %s"`, secretValue)})

		refused(t, errorOf(s.tenant().Create(bounded(t), ramet.CreateOptions{Network: withSecrets})), ramet.InvalidArgument, "no secret")
		withSecrets := withSecrets
		withSecrets.Allow = []string{"other.test"}
		b.setNetwork(withSecrets)
		equal(t, b.curl("https://api.ok.test"), unknownName)
	})

	t.Run("changes", func(t *testing.T) {
		b := s.box(usual)
		b.t = t
		b.curl("-k https://api.ok.test")
		equal(t, lastRequest("api"), withNone)
		b.setNetwork(withSecrets)
		b.pause()
		child := b.fork(1)[0]
		child.curl("https://api.ok.test")
		equal(t, lastRequest("api"), withSecret)
		set("API_TOKEN", "rotated", ramet.Binding{Hosts: []string{"*.ok.test"}, Header: "x-api-key", Format: "key={secret}"})
		equal(t, child.curl("https://api.ok.test/echo"), "key=rotated")
		must(t, s.DeleteSecret(bounded(t), "API_TOKEN"))
		equal(t, child.curl("-k --compressed https://api.ok.test/echo"), "")
		refused(t, s.DeleteSecret(bounded(t), "API_TOKEN"), ramet.NotFound, "no secret")
	})

	for cause, binding := range map[string]ramet.Binding{
		"hosts: must name": {}, "not a domain": {Hosts: []string{"*"}}, "header": {Hosts: []string{"a.test"}, Header: "Host"}, "format": {Hosts: []string{"a.test"}, Format: "Bearer"},
	} {
		refused(t, errorOf(s.SetSecret(bounded(t), "bad", "value", binding)), ramet.InvalidArgument, cause)
	}
	refused(t, errorOf(s.SetSecret(bounded(t), "bad", "a\r\nX: b", ramet.Binding{Hosts: []string{"a.test"}})), ramet.InvalidArgument, "line break")
	equal(t, s.script("/", `printf '\xef\xbb\xbfshort\r\n' | ramet secret set KEY --host api.ok.test --header X-Api-Key; ramet secret ls | grep -c 'KEY *api.ok.test:443 *X-Api-Key: {secret}'
		id=$(ramet create --allow ok.test --max-connections 9); ramet network $id --allow api.ok.test --secret KEY | grep -c 'allow *api.ok.test$\|connections *9'
		ramet exec $id 'curl -s https://api.ok.test/echo ok.test; echo'; ramet traffic --refused $id | grep -c 'dns *ok.test'
		ramet network $id --allow '' --json | tr -d ' \n' | cut -c1-11; ramet ceiling default --deny a.test | grep -c 'deny *a.test'`), "1\n2\nshort\n1\n{\"allow\":[]\n1")
}
