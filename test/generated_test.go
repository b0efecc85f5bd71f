//go:build clients

package test

import (
	"bytes"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	ramet "ramet/sdk/go"
)

var exampleOutput = regexp.MustCompile(`^created: 512 MiB
ran: "é" HELLO, exit code 3
forked: "é" HELLO
\{"type":"process".*
(\{"type":"keepalive"\}\n)*\{"type":"stdout","offset":0,"data":"aGkK"\}
(\{"type":"keepalive"\}\n)*\{"type":"exit".*"exit_code":0.*
deleted: 404 not_found
$`)

func TestGeneratedClients(t *testing.T) {
	repository, err := filepath.Abs("..")
	must(t, err)
	for language, line := range map[string]string{
		"java":   `java -Dfile.encoding=UTF-8 -Djava.io.tmpdir=. -cp "$CLIENTS/java/target/classes:$CLIENTS/java/target/dependency/*" $EXAMPLES/java/Example.java`,
		"kotlin": `java -Dfile.encoding=UTF-8 -Djava.io.tmpdir=. -cp "$CLIENTS/kotlin/target/classes:$CLIENTS/kotlin/target/dependency/*" ExampleKt`,
		"php":    `AUTOLOAD=$EXAMPLES/php/debian.php php $EXAMPLES/php/example.php`,
		"ruby":   `ruby -I $CLIENTS/ruby/lib $EXAMPLES/ruby/example.rb`,
		"rust":   `$CLIENTS/cargo/debug/example`,
		"swift":  `$EXAMPLES/../in-swift.sh $CLIENTS/swiftpm/debug/example`,
	} {
		t.Run(language, func(t *testing.T) {
			s, dir := startServer(t), t.TempDir()
			must(t, os.WriteFile(filepath.Join(dir, "note.txt"), []byte(`"é" hello`), 0o644))
			example := func(address string) *exec.Cmd {
				command := s.shell(dir, line)
				command.Env = append(command.Env, "RAMET_URL="+address, "LC_ALL=C.UTF-8", "TMPDIR="+dir,
					"CLIENTS="+repository+"/.build/clients", "EXAMPLES="+repository+"/sdk/generated/examples")
				return command
			}
			for name, address := range map[string]string{"this server": s.url, "a later one": laterServer(t, s.url)} {
				command := example(address)
				var complaints bytes.Buffer
				command.Stderr = &complaints
				if output, err := command.Output(); err != nil || !exampleOutput.Match(output) {
					t.Errorf("with %s: %v\n%s%s", name, err, output, &complaints)
				}
			}
			from, to := redirecting(t)
			for _, status := range redirectStatuses {
				output, err := example(from + "/" + itoa(status)).CombinedOutput()
				if err == nil || !bytes.Contains(output, []byte(to)) {
					t.Errorf("after a %d: %v\n%s", status, err, output)
				}
			}
			all, err := s.List(bounded(t), ramet.AnyState)
			must(t, err)
			forks := 0
			for _, sandbox := range all {
				if equal(t, sandbox.State, ramet.Ended); sandbox.ParentID != "" {
					forks++
				}
			}
			equal(t, []int{len(all), forks}, []int{4, 2})
		})
	}
}

// laterServer gives each answer the news that the document warns of: members and values that no client knows.
func laterServer(t *testing.T, address string) string {
	target, err := url.Parse(address)
	must(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport = &http.Transport{DisableKeepAlives: true}
	proxy.ModifyResponse = func(response *http.Response) error {
		if response.Header.Get("Content-Type") != "application/json" {
			return nil
		}
		defer response.Body.Close()
		var answer map[string]any
		if err := json.NewDecoder(response.Body).Decode(&answer); err != nil {
			return err
		}
		answer["news"] = true
		if answer["state"] != nil {
			maps.Copy(answer, map[string]any{"state": "new", "end_reason": "new", "network": map[string]any{"news": true}})
		} else if answer["outcome"] != nil {
			answer["outcome"] = "new"
		}
		changed, err := json.Marshal(answer)
		response.Body, response.ContentLength = io.NopCloser(bytes.NewReader(changed)), -1
		response.Header.Del("Content-Length")
		return err
	}
	later := httptest.NewServer(proxy)
	t.Cleanup(later.Close)
	return later.URL
}
