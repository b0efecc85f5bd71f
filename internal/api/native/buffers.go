package native

import (
	"context"
	"io"
	"net/http"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"ramet/internal/api"
	"ramet/internal/project/fairshare"
	"ramet/internal/sys/errdefs"
)

type holdKey struct{}

// holdOf returns a request's part of the server's buffers, which is released when its answer has left.
func holdOf(ctx context.Context) *fairshare.Hold { return ctx.Value(holdKey{}).(*fairshare.Hold) }

// buffering counts a request's JSON body, and a GET's JSON answer, towards its project's share of the server's buffers.
func (s *server) buffering(ctx huma.Context, next func(huma.Context)) {
	hold := s.Buffers.Of(keyOf(ctx.Context()).Project).Hold()
	defer hold.Release()
	r, w := humago.Unwrap(ctx)
	if described := ctx.Operation().RequestBody; described != nil && described.Content["application/json"] != nil {
		if err := api.HoldBody(r, hold, api.MaxJSONBody); err != nil {
			noteOutcome(ctx.Context(), nil, err)
			writeError(w, newError(errdefs.From(err)))
			return
		}
	}
	ctx = huma.WithValue(ctx, holdKey{}, hold)
	if r.Method != http.MethodGet { // Its answer cannot be refused, since it has had its effect.
		next(ctx)
		return
	}
	answer := &heldAnswer{humaContext: ctx, out: api.WithWriteTimeout(w), hold: hold}
	next(answer)
	answer.sendStatus()
}

type humaContext = huma.Context

// heldAnswer holds the status back until the size of the body is known. The library writes that in one piece.
type heldAnswer struct {
	humaContext
	out    http.ResponseWriter
	hold   *fairshare.Hold
	status int
}

// Unwrap lets a stream write to the connection by itself.
func (a *heldAnswer) Unwrap() huma.Context { return a.humaContext }

func (a *heldAnswer) SetStatus(status int) { a.status = status }

func (a *heldAnswer) BodyWriter() io.Writer { return a }

func (a *heldAnswer) sendStatus() {
	if a.status != 0 {
		a.humaContext.SetStatus(a.status)
		a.status = 0
	}
}

func (a *heldAnswer) Write(body []byte) (int, error) {
	if a.status != 0 && !a.hold.Take(int64(len(body))) {
		a.status = 0
		writeError(a.out, newError(errdefs.From(fairshare.Full(errdefs.RateLimited))))
		return len(body), nil
	}
	a.sendStatus()
	return a.out.Write(body)
}
