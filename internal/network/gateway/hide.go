package gateway

import (
	"bytes"
	"io"
	"net/http"
	"regexp"
	"strings"
)

// shortestHidden spares answers from a value that is more likely a word of theirs.
const shortestHidden = 8

var textual = regexp.MustCompile(`(?i)^(text/|message/|[^;]*(json|xml|script|yaml|urlencoded)|$)`)

// hideSecrets stars out a secret that a server says back, in a header or in text.
func hideSecrets(response *http.Response, secrets []secret) {
	var hidden [][]byte
	for _, s := range secrets {
		for _, text := range s.Hidden {
			if len(text) >= shortestHidden {
				hidden = append(hidden, []byte(text))
			}
		}
	}
	if hidden == nil {
		return
	}
	if starOutHeader(response.Header, hidden); response.StatusCode == http.StatusSwitchingProtocols {
		return
	}
	if textual.MatchString(response.Header.Get("Content-Type")) {
		response.Body = &hider{ReadCloser: response.Body, hidden: hidden}
	}
	response.Body = closing{response.Body, func() { starOutHeader(response.Trailer, hidden) }}
}

// closing is for the trailers, which are passed on once the body is closed.
type closing struct {
	io.ReadCloser
	then func()
}

func (c closing) Close() error {
	defer c.then()
	return c.ReadCloser.Close()
}

func starOutHeader(header http.Header, hidden [][]byte) {
	for _, values := range header {
		for i, value := range values {
			values[i] = string(starOut([]byte(value), hidden))
		}
	}
}

func starOut(data []byte, hidden [][]byte) []byte {
	for _, text := range hidden {
		for rest := data; ; {
			i := bytes.Index(rest, text)
			if i < 0 {
				break
			}
			rest = rest[i+copy(rest[i:], strings.Repeat("*", len(text))):]
		}
	}
	return data
}

// hider keeps a body's length. It holds back the end of an unfinished line whatever
// that says: doing so only for the beginning of a secret would tell a guest that it had guessed one.
type hider struct {
	io.ReadCloser
	hidden [][]byte
	// The first ready bytes of pending can be handed out.
	pending []byte
	ready   int
	err     error
}

func (h *hider) Read(p []byte) (int, error) {
	for h.ready == 0 && h.err == nil && len(p) > 0 {
		var n int
		n, h.err = h.ReadCloser.Read(p)
		h.pending = starOut(append(h.pending, p[:n]...), h.hidden)
		h.ready = len(h.pending)
		for _, text := range h.hidden {
			if h.err == nil {
				h.ready = min(h.ready, max(len(h.pending)-len(text)+1, bytes.LastIndexByte(h.pending, '\n')+1))
			}
		}
	}
	n := copy(p, h.pending[:h.ready])
	h.pending, h.ready = h.pending[:copy(h.pending, h.pending[n:])], h.ready-n
	if h.ready > 0 {
		return n, nil
	}
	return n, h.err
}
