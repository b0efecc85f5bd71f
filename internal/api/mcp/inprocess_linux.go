package mcp

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"runtime/debug"
	"sync"
	"sync/atomic"
)

// inProcess hands the SDK's requests to the API's handler, as if they had come from the MCP client.
type inProcess struct {
	api http.Handler
	log *slog.Logger
	// address is that of the client's latest request, for the audit log.
	address atomic.Pointer[string]
}

func (p *inProcess) RoundTrip(outgoing *http.Request) (*http.Response, error) {
	if err := outgoing.Context().Err(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(outgoing.Context())
	incoming := outgoing.Clone(ctx)
	incoming.RemoteAddr = *p.address.Load()
	incoming.Body = cmp.Or[io.ReadCloser](outgoing.Body, http.NoBody)
	reader, writer := io.Pipe()
	context.AfterFunc(ctx, func() { writer.CloseWithError(ctx.Err()) }) // It leaves an earlier end as it is.
	out := &pipedResponse{PipeWriter: writer, header: http.Header{}, begun: make(chan struct{})}
	go func() {
		defer cancel()
		defer func() {
			if cause := recover(); cause != nil {
				if cause != http.ErrAbortHandler {
					p.log.Error("a request panicked", "cause", cause, "stack", string(debug.Stack()))
				}
				out.WriteHeader(http.StatusInternalServerError)
				writer.CloseWithError(io.ErrUnexpectedEOF)
			}
		}()
		p.api.ServeHTTP(out, incoming)
		out.WriteHeader(http.StatusOK)
		writer.CloseWithError(ctx.Err())
	}()
	<-out.begun
	return &http.Response{
		StatusCode:    out.status,
		Status:        fmt.Sprint(out.status, " ", http.StatusText(out.status)),
		Header:        out.sent,
		ContentLength: -1,
		Body:          pipedBody{Reader: reader, hangUp: cancel},
		Request:       outgoing,
	}, nil
}

// pipedResponse is the handler's end. It has no buffer, so a slow reader slows the command, as a connection would.
type pipedResponse struct {
	*io.PipeWriter
	header, sent http.Header
	status       int
	once         sync.Once
	begun        chan struct{}
}

func (p *pipedResponse) Header() http.Header { return p.header }

func (p *pipedResponse) WriteHeader(status int) {
	p.once.Do(func() {
		p.status = status
		p.sent = p.header.Clone()
		close(p.begun)
	})
}

func (p *pipedResponse) Write(data []byte) (int, error) {
	p.WriteHeader(http.StatusOK)
	return p.PipeWriter.Write(data)
}

func (p *pipedResponse) Flush() { p.WriteHeader(http.StatusOK) }

// pipedBody tells the handler when its caller hangs up.
type pipedBody struct {
	io.Reader
	hangUp func()
}

func (p pipedBody) Close() error {
	p.hangUp()
	return nil
}
