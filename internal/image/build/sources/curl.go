package sources

import (
	"context"
	"net/http"
	"strconv"
	"strings"

	"ramet/internal/sys/errdefs"
)

const curlConfigPath = privateDir + "curlrc"

// curlConfig is the part of the configuration that all downloads share. Like BuildKit, it asks for gzip and decodes it.
// curl sends no Authorization header after a redirect to another host, port or scheme.
const curlConfig = `
silent
fail
globoff
path-as-is
location
max-redirs = 10
proto = "=http,https"
proto-redir = "=http,https"
compressed
header = "Accept-Encoding: gzip"
connect-timeout = 30
speed-limit = 1
speed-time = 60
retry = 2
retry-max-time = 60
write-out = "%{exitcode}\n%{response_code}\n%header{etag}\n%header{last-modified}\n%{errormsg}"
`

// curl requests one URL from inside a sandbox.
type curl struct {
	box *fetchSandbox
	// host names the server in errors. The whole URL may hold a token.
	host string
}

// response is what curl's write-out says.
type response struct {
	exitCode, status   int
	etag, lastModified string
	failure            string
}

// version tells one content of a URL from another.
func (r response) version() string { return r.etag + "\n" + r.lastModified }

func newCurl(ctx context.Context, box *fetchSandbox, source urlSource) (curl, error) {
	box.hideAuthorization(source.authorization)
	box.hideLogin(source.url.User)
	config := curlConfig + "url = " + quoted(source.url.String()) + "\n"
	if header := source.authorization.header; header != "" {
		config += "header = " + quoted("Authorization: "+header) + "\n"
	}
	return curl{box: box, host: source.url.Host}, box.writePrivate(ctx, curlConfigPath, config)
}

func (c curl) head(ctx context.Context) (response, error) {
	return c.request(ctx, "--head", "--retry", "0", "--output", "/dev/null")
}

// get downloads the file to fetchedPath.
func (c curl) get(ctx context.Context) (response, error) {
	return c.request(ctx, "--output", fetchedPath)
}

func (c curl) request(ctx context.Context, arguments ...string) (response, error) {
	output, _, err := c.box.run(ctx, append([]string{"curl", "--config", curlConfigPath}, arguments...)...)
	if err != nil {
		return response{}, err
	}
	answer, isWhole := parseResponse(output)
	if !isWhole {
		return response{}, errdefs.New(errdefs.GuestFailed, "curl has failed: %s", c.box.message(output))
	}
	return answer, c.explain(answer)
}

func parseResponse(output string) (_ response, isWhole bool) {
	lines := strings.SplitN(output, "\n", 5)
	if len(lines) < 5 {
		return response{}, false
	}
	exitCode, exitErr := strconv.Atoi(lines[0])
	status, statusErr := strconv.Atoi(lines[1])
	answer := response{exitCode: exitCode, status: status, etag: lines[2], lastModified: lines[3], failure: lines[4]}
	return answer, exitErr == nil && statusErr == nil
}

// These are exit codes of curl.
const (
	curlUnresolvedHost = 6
	curlNoConnection   = 7
	curlPartialFile    = 18
	curlBadStatus      = 22
	curlWriteFailed    = 23
	curlTimedOut       = 28
)

// explain returns Unavailable for a failure that may pass.
func (c curl) explain(answer response) error {
	failure := c.box.message(answer.failure)
	switch answer.exitCode {
	case 0, curlBadStatus:
		return c.explainStatus(answer.status)
	case curlUnresolvedHost, curlNoConnection:
		return errdefs.New(errdefs.Invalid, "%s; the host is unknown or down, or the build's network rules or the server's forbid it", failure)
	case curlWriteFailed:
		return errdefs.New(errdefs.NoSpace, "the file from %.200s does not fit on the disk of the build's sandbox", c.host)
	case curlPartialFile, curlTimedOut:
		return errdefs.New(errdefs.Unavailable, "%.200s: %s", c.host, failure)
	}
	return errdefs.New(errdefs.Invalid, "%.200s: %s", c.host, failure)
}

func (c curl) explainStatus(status int) error {
	if status >= http.StatusOK && status < http.StatusMultipleChoices {
		return nil
	}
	code := errdefs.Invalid
	if status >= http.StatusInternalServerError || status == http.StatusTooManyRequests {
		code = errdefs.Unavailable
	}
	return errdefs.New(code, "%.200s answered %d %s", c.host, status, http.StatusText(status))
}
