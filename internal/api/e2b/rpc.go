package e2b

import (
	"context"
	"errors"
	"net/http"
	"path"
	"strconv"
	"sync"
	"time"

	"connectrpc.com/connect"

	"ramet/internal/api"
	"ramet/internal/guest/client"
	"ramet/internal/sandbox/session"
	"ramet/internal/sys/errdefs"
)

// rpc is one call of the Connect protocol.
type rpc struct {
	*api.Call
	guest *session.Session
	user  string
	// allowance is held until the response has been sent.
	allowance *client.Allowance
	expansion *expansion
}

type rpcKey struct{}

func rpcOf(ctx context.Context) rpc { return ctx.Value(rpcKey{}).(rpc) }

var rpcOptions = []connect.HandlerOption{
	connect.WithCodec(jsonCodec("json")), connect.WithCodec(jsonCodec("json; charset=utf-8")),
	connect.WithReadMaxBytes(maxMessageBytes), connect.WithCompressMinBytes(maxMessageBytes),
}

var rpcCodes = map[errdefs.Code]connect.Code{
	errdefs.Invalid:          connect.CodeInvalidArgument,
	errdefs.CommandNotFound:  connect.CodeInvalidArgument,
	errdefs.TooLarge:         connect.CodeInvalidArgument,
	errdefs.Unauthenticated:  connect.CodeUnauthenticated,
	errdefs.PermissionDenied: connect.CodePermissionDenied,
	errdefs.NotFound:         connect.CodeNotFound,
	errdefs.Conflict:         connect.CodeFailedPrecondition,
	errdefs.OutputDropped:    connect.CodeDataLoss,
	errdefs.StateLost:        connect.CodeDataLoss,
	errdefs.LimitReached:     connect.CodeResourceExhausted,
	errdefs.RateLimited:      connect.CodeResourceExhausted,
	errdefs.Unavailable:      connect.CodeUnavailable,
	errdefs.Stopping:         connect.CodeUnavailable,
	// The clients take CodeUnavailable for a sandbox that has timed out.
	errdefs.ImageUnavailable: connect.CodeInternal,
}

// errGoneMeanwhile is errGone for a call that was under way.
var errGoneMeanwhile = errors.New(errGone.Message + ": the sandbox was killed or reached its end of life, or was paused")

func rpcError(err *errdefs.Error) error {
	err = blameUser(err)
	if isGone(err) {
		return connect.NewError(connect.CodeUnavailable, errGoneMeanwhile)
	}
	if code, known := rpcCodes[err.Code]; known {
		return connect.NewError(code, err)
	}
	return connect.NewError(connect.CodeInternal, err)
}

// finish translates the error that a method has returned.
func (h *Handler) finish(ctx context.Context, r rpc, err error) error {
	if err == nil {
		return nil
	}
	if _, translated := errors.AsType[*connect.Error](err); translated {
		r.RecordError(errdefs.New(errdefs.Invalid, "%v", err))
		return err
	}
	if ctx.Err() != nil && api.CutOffCause(ctx) == nil {
		r.RecordError(ctx.Err())
		return ctx.Err()
	}
	refusal := h.Classify(ctx, r.guest.Explain(err))
	r.RecordError(refusal)
	return rpcError(refusal)
}

// rpcRoute declares the route of a procedure, whose handler is the library's.
func (h *Handler) rpcRoute(procedure string, handler http.Handler) api.Route {
	route := h.insideRoute("POST "+procedure, path.Base(procedure), func(c *api.Call, sess *session.Session) error {
		if err := c.HoldBody(maxMessageBytes); err != nil {
			return err
		}
		expansion := &expansion{hold: h.Buffers.Of(c.Project).Hold()}
		defer expansion.hold.Release()
		if err := expansion.reserve(c.Request); err != nil {
			return err
		}
		user, _, _ := c.Request.BasicAuth()
		c.Header().Set("X-Accel-Buffering", "no") // nginx would hold events back.
		allowance := sess.NewAllowance()
		defer allowance.Release()
		ctx := context.WithValue(c.Context(), rpcKey{}, rpc{Call: c, guest: sess, user: user, allowance: allowance, expansion: expansion})
		handler.ServeHTTP(c, c.Request.WithContext(ctx))
		return nil
	})
	route.WriteError = writeRPCError
	return route
}

func writeRPCError(c *api.Call, err *errdefs.Error) {
	if isGone(err) {
		writeInsideError(c, err)
		return
	}
	_ = connect.NewErrorWriter(rpcOptions...).Write(c, c.Request, rpcError(err)) // The client may have gone.
}

// unary declares a method that responds once.
func unary[In any](h *Handler, procedure string, method func(context.Context, rpc, *In) (object, error)) api.Route {
	return h.rpcRoute(procedure, connect.NewUnaryHandlerSimple(procedure, func(ctx context.Context, in *message[In]) (*object, error) {
		r := rpcOf(ctx)
		r.expansion.shrinkTo(in.bytes)
		out, err := method(ctx, r, &in.value)
		if out == nil {
			out = object{}
		}
		return &out, h.finish(ctx, r, err)
	}, rpcOptions...))
}

// clientStreaming declares a method that takes a stream, and responds with an empty message.
func clientStreaming[In any](h *Handler, procedure string, method func(context.Context, rpc, *connect.ClientStream[message[In]]) error) api.Route {
	return h.rpcRoute(procedure, connect.NewClientStreamHandlerSimple(procedure, func(ctx context.Context, stream *connect.ClientStream[message[In]]) (*object, error) {
		r := rpcOf(ctx)
		return &object{}, h.finish(ctx, r, method(ctx, r, stream))
	}, rpcOptions...))
}

// streaming declares a method that responds with a stream. Its keepalives begin after its first message.
func streaming[In any](h *Handler, procedure string, keepalive object, method func(ctx context.Context, r rpc, in *In, send func(object) error) error) api.Route {
	return h.rpcRoute(procedure, connect.NewServerStreamHandlerSimple(procedure, func(ctx context.Context, in *message[In], stream *connect.ServerStream[object]) error {
		r := rpcOf(ctx)
		r.expansion.shrinkTo(in.bytes)
		out := &keptAlive{stream: stream, keepalive: keepalive, interval: keepaliveInterval(r.Request)}
		err := r.guest.Explain(method(ctx, r, &in.value, out.send))
		began := out.close()
		if began && errdefs.Is(err, errdefs.Stopping) {
			r.Abort(err) // Some clients attach again after a broken connection.
		}
		return h.finish(ctx, r, err)
	}, rpcOptions...))
}

// keepaliveInterval returns the interval that a client asks for, if that is shorter than the default.
func keepaliveInterval(r *http.Request) time.Duration {
	seconds, err := strconv.Atoi(r.Header.Get("Keepalive-Ping-Interval"))
	if err != nil || seconds <= 0 || seconds >= int(api.KeepaliveInterval/time.Second) {
		return api.KeepaliveInterval
	}
	return time.Duration(seconds) * time.Second
}

// keptAlive is a stream that sends a keepalive whenever it has been quiet for an interval.
type keptAlive struct {
	stream    *connect.ServerStream[object]
	keepalive object
	interval  time.Duration

	mu     sync.Mutex
	timer  *time.Timer
	closed bool
}

func (k *keptAlive) send(message object) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.closed {
		return nil
	}
	if k.timer == nil {
		k.timer = time.AfterFunc(k.interval, func() { _ = k.send(k.keepalive) }) // The method's next send fails too.
	}
	k.timer.Reset(k.interval)
	return k.stream.Send(&message)
}

func (k *keptAlive) close() (began bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.closed = true
	if k.timer != nil {
		k.timer.Stop()
	}
	return k.timer != nil
}
