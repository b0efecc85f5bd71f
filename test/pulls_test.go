package test

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	ramet "ramet/sdk/go"
)

// misbehave gives the requests under a path of the registry to a handler.
func (r *testRegistry) misbehave(path string, handler http.HandlerFunc) {
	r.w.web.HandleFunc(registryHost+"/v2/"+path, handler)
}

// pull returns the notices of a pull, and how many layers it has downloaded.
func (t imageTest) pull(client *ramet.Client, reference string) (notices string, downloads int, _ error) {
	_, err := client.Pull(bounded(t.T), reference, ramet.PullOptions{Progress: func(p ramet.Progress) {
		notices += p.Text
		if p.Layer != nil && p.Layer.Done && !p.Layer.Cached {
			downloads++
		}
	}})
	return notices, downloads, err
}

func interruptedPulls(t imageTest) {
	first := layerOf(t.T, tarOf(t.T, file("first", "finished")))
	last := layerOf(t.T, tarOf(t.T, file("last", string(randomBytes(100_000, 7)))))
	reference := t.registry.push("flaky", imageOf(t.T, v1.Config{}, first, last))
	digest, err := last.Digest()
	must(t.T, err)
	// No layer begins after one has failed, so the last one waits for the first.
	firstHasBegun, markBegun := context.WithCancel(t.Context())
	defer markBegun()
	firstDigest, err := first.Digest()
	must(t.T, err)
	t.registry.misbehave("flaky/blobs/"+firstDigest.String(), func(out http.ResponseWriter, request *http.Request) {
		markBegun()
		t.registry.inner.ServeHTTP(out, request)
	})
	var attempts atomic.Int32
	t.registry.misbehave("flaky/blobs/"+digest.String(), func(out http.ResponseWriter, request *http.Request) {
		wanted := request.Header.Get("Range")
		request.Header.Del("Range")
		whole := httptest.NewRecorder()
		t.registry.inner.ServeHTTP(whole, request)
		switch attempts.Add(1) {
		case 1:
			<-firstHasBegun.Done()
			out.Header().Set("Retry-After", "3600")
			out.WriteHeader(http.StatusServiceUnavailable)
		case 2:
			_, _ = out.Write(whole.Body.Bytes()[:50_000])
			out.(http.Flusher).Flush()
			panic(http.ErrAbortHandler)
		default:
			request.Header.Set("Range", wanted)
			http.ServeContent(out, request, "", time.Time{}, bytes.NewReader(whole.Body.Bytes()))
		}
	})
	_, _, err = t.pull(t.s.Client, reference)
	refused(t.T, err, ramet.Unavailable, "layer 2: "+registryHost+" answers 503")
	t.registry.w.saw("")

	notices, downloads, err := t.pull(t.s.Client, reference)
	must(t.T, err)
	equal(t.T, []any{downloads, attempts.Load(), strings.Contains(notices, "broke off")}, []any{1, int32(3), true})
	equal(t.T, len(t.registry.w.saw("/blobs/")), 3) // The configuration is the third.
	t.registry.w.saw("")

	// The tag has not moved, and a HEAD request shows that.
	_, downloads, err = t.pull(t.s.Client, reference)
	must(t.T, err)
	equal(t.T, []int{downloads, len(t.registry.w.saw("/v2/flaky/"))}, []int{0, 1})
}

func misbehavingMirrors(t imageTest, loginsFile string) {
	const origin = "other.test"
	w, tenant := t.registry.w, t.s.tenant()
	w.web.Handle(origin+"/v2/", t.registry.inner)
	pushBoth := func(repository string) string {
		image := imageOf(t.T, v1.Config{}, layerOf(t.T, tarOf(t.T, file("name", repository))))
		t.registry.push("private/"+repository, image)
		t.registry.push(repository, image)
		return origin + "/" + repository
	}

	notices, _, err := t.pull(tenant, pushBoth("refused"))
	must(t.T, err)
	equal(t.T, strings.HasPrefix(notices, "the mirror "+registryHost+" has refused the pull"), true)
	_, _, err = t.pull(tenant, origin+"/missing")
	refused(t.T, err, ramet.NotFound, "--registry-mirror-logins")

	must(t.T, os.WriteFile(loginsFile, []byte(`{"auths": {"https://`+registryHost+`": {"auth": "dGVhbTpzM2NyZXQ="}}}`), 0o600))
	w.web.Handle(intranet+"/v2/", t.registry.inner)
	t.registry.misbehave("private/stored/blobs/", func(out http.ResponseWriter, request *http.Request) {
		http.Redirect(out, request, "http://"+intranet+request.URL.Path, http.StatusTemporaryRedirect)
	})
	w.saw("")
	notices, downloads, err := t.pull(tenant, pushBoth("stored"))
	must(t.T, err)
	equal(t.T, []any{notices, downloads, len(w.saw(origin)), len(w.saw("request " + intranet))}, []any{"", 1, 0, 2})
	// The login is only for the mirror's use as a mirror.
	_, _, err = t.pull(tenant, registryHost+"/private/stored")
	refused(t.T, err, ramet.PermissionDenied, "credentials")

	// Not even a mirror leads to the server's own host.
	onHost := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the pull has reached the host") }))
	defer onHost.Close()
	t.registry.misbehave("private/astray/blobs/", func(out http.ResponseWriter, request *http.Request) {
		http.Redirect(out, request, onHost.URL, http.StatusTemporaryRedirect)
	})
	notices, downloads, err = t.pull(tenant, pushBoth("astray"))
	must(t.T, err)
	equal(t.T, []any{strings.Contains(notices, "closed address"), downloads}, []any{true, 1})
}

func identityTokens(t imageTest) {
	const host = "api.ok.test"
	t.registry.w.web.HandleFunc(host+"/token", func(out http.ResponseWriter, request *http.Request) {
		if request.PostFormValue("refresh_token") != "identity" {
			out.WriteHeader(http.StatusUnauthorized)
		}
		_, _ = io.WriteString(out, `{"access_token": "access"}`)
	})
	t.registry.w.web.HandleFunc(host+"/v2/", func(out http.ResponseWriter, request *http.Request) {
		if request.Header.Get("Authorization") != "Bearer access" {
			out.Header().Set("WWW-Authenticate", `Bearer realm="https://`+host+`/token"`)
			out.WriteHeader(http.StatusUnauthorized)
			return
		}
		t.registry.inner.ServeHTTP(out, request)
	})
	t.registry.push("azure", imageOf(t.T, v1.Config{}))
	key, err := t.s.CreateKey(bounded(t.T), ramet.KeyOptions{Project: "tokens"})
	must(t.T, err)
	dir := t.TempDir()
	must(t.T, os.WriteFile(filepath.Join(dir, "config.json"), []byte(`{"auths": {"`+host+`": {"identitytoken": "identity"}}}`), 0o600))
	equal(t.T, t.s.script(dir, "DOCKER_CONFIG=$PWD RAMET_API_KEY="+key.Secret+" ramet image pull "+host+"/azure | cut -c-7"), "sha256:")
}

func pulledLists(t imageTest) {
	one, missing, two := t.push("list:1", file("1", "")), registryHost+"/list:missing", t.push("list:2", file("2", ""))
	var finished []string
	results, err := t.s.PullList(bounded(t.T), []string{one, missing, "UPPER", two}, ramet.PullOptions{Progress: func(p ramet.Progress) {
		if p.Result != nil {
			finished = append(finished, p.Reference)
		}
	}})
	must(t.T, err)
	equal(t.T, slices.Sorted(slices.Values(finished)), []string{"UPPER", one, two, missing})
	equal(t.T, []any{results[0].Image.Reference, results[1].Error.Code, results[2].Error.Code, results[3].Image.Reference}, []any{one, ramet.NotFound, ramet.InvalidArgument, two})
	refused(t.T, errorOf(t.s.PullList(bounded(t.T), slices.Repeat([]string{one}, 5001), ramet.PullOptions{})), ramet.InvalidArgument, "5000")

	script := `printf '# images\r\n\n` + missing + `\r\n` + two + `' | ramet image pull --if-missing ` + one + ` --file - >out 2>err || tail -n 1 err; awk '{print substr($2, 1, 6)}' out | xargs`
	equal(t.T, t.s.script(t.TempDir(), script), "ramet: 1 of 3 images could not be pulled\nRESULT sha256 not_fo sha256")
}
