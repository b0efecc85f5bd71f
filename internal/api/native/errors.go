package native

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"ramet/internal/api"
	"ramet/internal/sys/errdefs"
)

// Error is the body of every response that is not a success.
type Error struct {
	Code    string `json:"code" enum:"invalid_argument,unauthenticated,permission_denied,not_found,command_not_found,conflict,too_large,limit_reached,rate_limited,no_space,output_dropped,sandbox_ended,sandbox_paused,state_lost,bad_snapshot,image_unavailable,unavailable,stopping,guest_failed,internal"`
	Message string `json:"message"`
	Field   string `json:"field,omitempty" doc:"The part of the request that is at fault"`

	status int
}

func (e *Error) Error() string { return e.Message }

// GetStatus implements huma.StatusError.
func (e *Error) GetStatus() int { return e.status }

func newError(err *errdefs.Error) *Error {
	return &Error{Code: string(err.Code), Message: err.Message, Field: err.Field, status: api.Status(err.Code)}
}

// publicError returns what a caller is told of an error.
func (s *server) publicError(ctx context.Context, err error) *Error {
	return newError(s.Classify(ctx, err))
}

// fail is publicError for an error that is also the request's outcome in the audit log.
func (s *server) fail(ctx context.Context, err error) *Error {
	recordFailure(ctx, err)
	return s.publicError(ctx, err)
}

func (e *Error) headers() http.Header {
	switch {
	case e.status == http.StatusUnauthorized:
		return http.Header{"Www-Authenticate": {"Bearer"}}
	case e.status == http.StatusServiceUnavailable, e.Code == string(errdefs.RateLimited):
		return http.Header{"Retry-After": {"1"}}
	}
	return http.Header{}
}

func (e *Error) withHeaders() error { return huma.ErrorWithHeaders(e, e.headers()) }

func writeError(w http.ResponseWriter, e *Error) {
	for name, values := range e.headers() {
		w.Header()[name] = values
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(e.status)
	_ = json.NewEncoder(w).Encode(e) // The client may have gone.
}

// The library makes its own errors, for requests that do not fit the document, through this variable.
func init() {
	huma.DefaultArrayNullable = false
	huma.NewError = func(status int, message string, details ...error) huma.StatusError {
		if status == http.StatusRequestEntityTooLarge {
			return newError(errdefs.New(errdefs.TooLarge, "the body is past the limit of %d bytes", api.MaxJSONBody))
		}
		for _, err := range details {
			if detail, ok := errors.AsType[*huma.ErrorDetail](err); ok {
				return newError(explainDetail(detail))
			}
			if errdefs.Is(err, errdefs.Invalid) || errdefs.Is(err, errdefs.RateLimited) {
				return newError(errdefs.From(err))
			}
		}
		if status >= http.StatusInternalServerError {
			return newError(errdefs.New(errdefs.Internal, "%s", message))
		}
		return newError(errdefs.New(errdefs.Invalid, "%s", message))
	}
}

func explainDetail(detail *huma.ErrorDetail) *errdefs.Error {
	_, field, found := strings.Cut(detail.Location, ".")
	if !found {
		field = detail.Location
	}
	return errdefs.Field(fmt.Sprintf("%.100s", field), "%.300s", detail.Message)
}
