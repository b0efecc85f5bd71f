package native

import (
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"ramet/internal/api"
	"ramet/internal/fleet/routing"
	"ramet/internal/project/apikey"
	"ramet/internal/project/audit"
	"ramet/internal/project/fairshare"
	"ramet/internal/sandbox/session"
	"ramet/internal/sys/errdefs"
)

// route declares one operation of the API.
type route struct {
	// ID names the operation in the OpenAPI document, the metrics and the audit log.
	ID string
	// Pattern is a method, and a path below the prefix.
	Pattern string
	// Status is that of a success.
	Status  int
	Summary string

	// Scope is the least that a key needs. It has no default.
	Scope apikey.Scope
	// AdminOnly also asks for an admin key.
	AdminOnly bool
	// AcceptsToken lets in the token of the sandbox in the wildcard {id}.
	AcceptsToken bool
	// Routing says which region and node serve the route. It has no default.
	Routing routing.Rule

	// Upload is the media type of a body that the handler reads by itself.
	Upload string
	// MayStall lets that body pause for any time.
	MayStall bool
	// Response describes a response that the handler writes by itself.
	Response func(huma.Registry) *huma.Response
	// Document adds to the operation what none of the other fields can say.
	Document func(*huma.Operation)
}

// handler is the function that serves a route. The library fills In from the request, and writes Out.
type handler[In, Out any] = func(context.Context, *In) (*Out, error)

// empty is the input or the output of a handler that has none.
type empty = struct{}

// body is a response that has nothing but a JSON body.
type body[Value any] struct{ Body Value }

func reply[Value any](value Value) *body[Value] { return &body[Value]{Body: value} }

// register adds a route. It panics if the route does not declare its scope and its routing.
func register[In, Out any](routes interface{ base() *server }, handle handler[In, Out], declared route) {
	s := routes.base()
	api.MustDeclareScope(declared.Pattern, declared.Scope)
	op := s.operationOf(declared)
	huma.Register(s.operations, op, func(ctx context.Context, in *In) (*Out, error) {
		if err := stateOf(ctx).authorize(declared); err != nil {
			return nil, s.fail(ctx, err).withHeaders()
		}
		out, err := handle(ctx, in)
		if err != nil {
			return nil, s.fail(ctx, err).withHeaders()
		}
		recordSuccess(ctx, out)
		return out, nil
	})
	s.mux.Handle(op.Method+" "+op.Path, declared.Routing, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.serveOperation(declared, w, r)
	}))
}

func (s *server) base() *server { return s }

func (s *server) operationOf(declared route) huma.Operation {
	method, path, _ := strings.Cut(declared.Pattern, " ")
	op := huma.Operation{
		OperationID:     declared.ID,
		Method:          method,
		Path:            prefix + path,
		DefaultStatus:   declared.Status,
		Summary:         declared.Summary,
		Tags:            []string{tagOf(path)},
		MaxBodyBytes:    api.MaxJSONBody,
		BodyReadTimeout: -1, // WatchBody sets the deadlines.
		Middlewares:     huma.Middlewares{checkQuery, countBuffers, dropNullBody},
	}
	if declared.Upload != "" {
		op.RequestBody = &huma.RequestBody{Content: binaryContent(declared.Upload)}
	}
	if declared.Response != nil {
		schemas := s.operations.OpenAPI().Components.Schemas
		op.Responses = map[string]*huma.Response{"200": declared.Response(schemas), "default": errorResponse(schemas)}
	}
	if declared.Document != nil {
		declared.Document(&op)
	}
	return op
}

// serveOperation authenticates a request, passes it to the library, and records how it has ended.
func (s *server) serveOperation(declared route, w http.ResponseWriter, r *http.Request) {
	caller, err := s.IdentifyBearer(r)
	if err != nil {
		writeError(w, s.publicError(r.Context(), err))
		return
	}
	state := &requestState{caller: caller, sandbox: r.PathValue("id"), hold: s.Buffers.Of(caller.Project).Hold()}
	defer state.hold.Release()

	guarded := s.Guard(w, r.WithContext(context.WithValue(r.Context(), stateKey{}, state)), caller.Holder())
	defer guarded.Finish()
	r = guarded.HTTP

	state.entry = s.newAuditEntry(declared, r)
	defer func() { s.RecordRequest(r.Context(), state.entry, declared.Scope, r.Method) }()

	r.Header.Del("Content-Type") // The route says what the body is, whatever curl -d claims.
	api.WatchBody(guarded, r, api.BodyOptions{MayStall: declared.MayStall})
	s.handlers.ServeHTTP(guarded, r)
}

// requestState is what a handler knows of its request, besides the input. The library passes on only a context.
type requestState struct {
	caller api.Caller
	// sandbox is the id or the name in the wildcard {id}.
	sandbox string
	// hold is the request's part of its project's buffers. It is released when the response has been sent.
	hold  *fairshare.Hold
	entry audit.Entry
}

type stateKey struct{}

func stateOf(ctx context.Context) *requestState { return ctx.Value(stateKey{}).(*requestState) }

func callerOf(ctx context.Context) api.Caller { return stateOf(ctx).caller }

func projectOf(ctx context.Context) string { return stateOf(ctx).caller.Project }

func (state *requestState) authorize(declared route) error {
	tokenSandbox := ""
	if declared.AcceptsToken {
		tokenSandbox = state.sandbox
	}
	if err := state.caller.Authorize(declared.Scope, tokenSandbox); err != nil {
		return err
	}
	if declared.AdminOnly {
		return state.caller.AuthorizeAdmin()
	}
	return nil
}

// inGuest adapts a handler that works inside the sandbox in the wildcard {id}. A paused sandbox is resumed first.
func inGuest[In, Out any](routes interface{ base() *server }, handle func(context.Context, *session.Session, *In) (*Out, error)) handler[In, Out] {
	return func(ctx context.Context, in *In) (*Out, error) {
		sess, err := routes.base().Sessions.Open(ctx, projectOf(ctx), stateOf(ctx).sandbox)
		if err != nil {
			return nil, err
		}
		out, err := handle(ctx, sess, in)
		return out, sess.Explain(err)
	}
}

// checkQuery refuses a query that the library would read only in part.
func checkQuery(ctx huma.Context, next func(huma.Context)) {
	r, w := humago.Unwrap(ctx)
	query, err := api.ParseQuery(r)
	for _, parameter := range ctx.Operation().Parameters {
		if parameter.In == "query" && parameter.Schema.Type != huma.TypeArray && len(query[parameter.Name]) > 1 {
			err = errdefs.Field(parameter.Name, "may be given only once")
		}
	}
	if err != nil {
		writeError(w, newError(errdefs.From(err)))
		return
	}
	next(ctx)
}

func orZero[Value any](pointer *Value) (value Value) {
	if pointer != nil {
		return *pointer
	}
	return value
}

func milliseconds(count int64) time.Duration { return time.Duration(count) * time.Millisecond }

// expiryAfter returns the zero time, which means never, for a time to live that was left out.
func expiryAfter(ttlMS int64) time.Time {
	if ttlMS == 0 {
		return time.Time{}
	}
	return time.Now().UTC().Truncate(time.Microsecond).Add(milliseconds(ttlMS))
}
