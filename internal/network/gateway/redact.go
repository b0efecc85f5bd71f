package gateway

import (
	"bytes"
	"io"
	"net/http"
	"regexp"
)

// minRedactedBytes keeps a short value, which is more likely an ordinary word of the response, from being redacted.
const minRedactedBytes = 8

var textualType = regexp.MustCompile(`(?i)^(text/|message/|[^;]*(json|xml|script|yaml|urlencoded)|$)`)

// redactResponse stars out the secrets that a server echoes in a header, a trailer or a textual body.
func redactResponse(response *http.Response, texts []string) {
	var secrets [][]byte
	for _, text := range texts {
		if len(text) >= minRedactedBytes {
			secrets = append(secrets, []byte(text))
		}
	}
	if secrets == nil {
		return
	}
	redactHeader(response.Header, secrets)
	if response.StatusCode == http.StatusSwitchingProtocols {
		return
	}
	if textualType.MatchString(response.Header.Get("Content-Type")) {
		response.Body = &redactingReader{ReadCloser: response.Body, secrets: secrets}
	}
	// The trailers are passed on once the body is closed.
	response.Body = closeHook{ReadCloser: response.Body, afterClose: func() { redactHeader(response.Trailer, secrets) }}
}

type closeHook struct {
	io.ReadCloser
	afterClose func()
}

func (c closeHook) Close() error {
	defer c.afterClose()
	return c.ReadCloser.Close()
}

func redactHeader(header http.Header, secrets [][]byte) {
	for _, values := range header {
		for i, value := range values {
			data := []byte(value)
			redact(data, secrets)
			values[i] = string(data)
		}
	}
}

// redact overwrites each secret in data with stars.
func redact(data []byte, secrets [][]byte) {
	for _, secret := range secrets {
		rest := data
		for {
			start := bytes.Index(rest, secret)
			if start < 0 {
				break
			}
			copy(rest[start:], bytes.Repeat([]byte("*"), len(secret)))
			rest = rest[start+len(secret):]
		}
	}
}

// redactingReader redacts a body, and keeps its length.
type redactingReader struct {
	io.ReadCloser
	secrets [][]byte
	// The first ready bytes of pending can be handed out.
	pending []byte
	ready   int
	err     error
}

func (r *redactingReader) Read(p []byte) (int, error) {
	for r.ready == 0 && r.err == nil && len(p) > 0 {
		var n int
		n, r.err = r.ReadCloser.Read(p)
		r.pending = append(r.pending, p[:n]...)
		redact(r.pending, r.secrets)
		r.ready = r.safeBytes()
	}
	n := copy(p, r.pending[:r.ready])
	remaining := copy(r.pending, r.pending[n:])
	r.pending = r.pending[:remaining]
	r.ready -= n
	if r.ready > 0 {
		return n, nil
	}
	return n, r.err
}

// safeBytes returns how many pending bytes cannot be the beginning of a secret. The end of an unfinished line is
// held back whatever it says: to hold back only a real beginning would tell a guest that it had guessed one.
func (r *redactingReader) safeBytes() int {
	safe := len(r.pending)
	if r.err != nil {
		return safe
	}
	wholeLines := bytes.LastIndexByte(r.pending, '\n') + 1
	for _, secret := range r.secrets {
		safe = min(safe, max(len(r.pending)-len(secret)+1, wholeLines))
	}
	return safe
}
