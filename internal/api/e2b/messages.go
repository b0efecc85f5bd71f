package e2b

import (
	"encoding/json"
	"net/http"
	"slices"

	"ramet/internal/api"
	"ramet/internal/project/fairshare"
)

const (
	// maxMessageBytes bounds one piece of standard input too.
	maxMessageBytes = 32 << 20
	// maxGzipRatio is the most by which gzip can make data smaller.
	maxGzipRatio = 1032
)

// message is a request's message, with the size of its JSON.
type message[Value any] struct {
	value Value
	bytes int64
}

func (m *message[Value]) decode(data []byte) error {
	m.bytes = int64(len(data))
	return api.DecodeStrictly(data, &m.value)
}

// jsonCodec writes plain structures, and reads into a message. No client of E2B's sends binary messages.
type jsonCodec string

func (c jsonCodec) Name() string { return string(c) }

func (jsonCodec) Marshal(value any) ([]byte, error) { return json.Marshal(value) }

func (jsonCodec) Unmarshal(data []byte, into any) error {
	return into.(interface{ decode([]byte) error }).decode(data)
}

// expansion counts against a project's buffers what a compressed body grows to. The library decompresses a message
// whole, so the most that it could be is reserved first.
type expansion struct {
	hold     *fairshare.Hold
	reserved int64
}

func (e *expansion) reserve(r *http.Request) error {
	if !isCompressed(r.Header) {
		return nil
	}
	most := int64(maxMessageBytes)
	if r.ContentLength >= 0 && r.ContentLength < maxMessageBytes/maxGzipRatio {
		most = r.ContentLength * maxGzipRatio
	}
	if err := e.hold.Await(r.Context(), most); err != nil {
		return err
	}
	e.reserved = most
	return nil
}

// shrinkTo gives back what the message has turned out not to need.
func (e *expansion) shrinkTo(bytes int64) {
	surplus := max(0, e.reserved-bytes)
	e.hold.Give(surplus)
	e.reserved -= surplus
}

func isCompressed(header http.Header) bool {
	return slices.ContainsFunc([]string{"Content-Encoding", "Connect-Content-Encoding", "Grpc-Encoding"}, func(name string) bool {
		encoding := header.Get(name)
		return encoding != "" && encoding != "identity"
	})
}
