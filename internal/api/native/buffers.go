package native

import (
	"io"
	"net/http"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"ramet/internal/api"
	"ramet/internal/project/fairshare"
	"ramet/internal/sys/errdefs"
)

// countBuffers counts a request's JSON body, and a GET's JSON response, against the project's buffers.
func countBuffers(ctx huma.Context, next func(huma.Context)) {
	state := stateOf(ctx.Context())
	r, w := humago.Unwrap(ctx)
	if takesJSON(ctx.Operation()) {
		if err := api.HoldBody(r, state.hold, api.MaxJSONBody); err != nil {
			recordFailure(ctx.Context(), err)
			writeError(w, newError(errdefs.From(err)))
			return
		}
	}
	if r.Method != http.MethodGet { // The response cannot be refused, since the request has had its effect by then.
		next(ctx)
		return
	}
	response := &heldResponse{humaContext: ctx, out: api.WithWriteTimeout(w), hold: state.hold}
	next(response)
	response.sendStatus()
}

func takesJSON(op *huma.Operation) bool {
	return op.RequestBody != nil && op.RequestBody.Content["application/json"] != nil
}

type humaContext = huma.Context

// heldResponse holds the status back until the size of the body is known. The library writes the body in one piece.
type heldResponse struct {
	humaContext
	out    http.ResponseWriter
	hold   *fairshare.Hold
	status int
}

// Unwrap lets a stream write to the connection by itself.
func (h *heldResponse) Unwrap() huma.Context { return h.humaContext }

func (h *heldResponse) SetStatus(status int) { h.status = status }

func (h *heldResponse) BodyWriter() io.Writer { return h }

func (h *heldResponse) sendStatus() {
	if h.status != 0 {
		h.humaContext.SetStatus(h.status)
		h.status = 0
	}
}

func (h *heldResponse) Write(body []byte) (int, error) {
	if h.status != 0 && !h.hold.Take(int64(len(body))) {
		h.status = 0
		writeError(h.out, newError(errdefs.From(fairshare.Full(errdefs.RateLimited))))
		return len(body), nil
	}
	h.sendStatus()
	return h.out.Write(body)
}
