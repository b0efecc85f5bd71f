// Package errdefs classifies errors, so that each protocol maps them once and a
// caller can tell its own mistake from a limit and from a failure of Ramet's.
package errdefs

import (
	"errors"
	"fmt"
)

// Code is a class of error. Its text is part of the API.
type Code string

// The classes.
const (
	Invalid          Code = "invalid_argument"
	Unauthenticated  Code = "unauthenticated"
	PermissionDenied Code = "permission_denied"
	NotFound         Code = "not_found"
	CommandNotFound  Code = "command_not_found"
	Conflict         Code = "conflict"
	TooLarge         Code = "too_large"
	LimitReached     Code = "limit_reached"
	RateLimited      Code = "rate_limited"
	NoSpace          Code = "no_space"
	OutputDropped    Code = "output_dropped"
	SandboxEnded     Code = "sandbox_ended"
	SandboxPaused    Code = "sandbox_paused"
	StateLost        Code = "state_lost"
	BadSnapshot      Code = "bad_snapshot"
	ImageUnavailable Code = "image_unavailable"
	Unavailable      Code = "unavailable"
	Stopping         Code = "stopping"
	GuestFailed      Code = "guest_failed"
	Internal         Code = "internal"
)

// Error is an error with a class.
type Error struct {
	Code    Code   `json:"code"`
	Message string `json:"message"`
	// Field names the part of the request that is at fault, if one is.
	Field string `json:"field,omitempty"`
}

func (e *Error) Error() string { return e.Message }

// New returns an error of the given class.
func New(code Code, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// Field returns an Invalid error whose message begins with the field's name.
func Field(name, format string, args ...any) *Error {
	return &Error{Code: Invalid, Field: name, Message: name + ": " + fmt.Sprintf(format, args...)}
}

// From returns err's class with its whole text. An error without one is Internal.
func From(err error) *Error {
	if classified, ok := errors.AsType[*Error](err); ok {
		return &Error{Code: classified.Code, Field: classified.Field, Message: err.Error()}
	}
	return &Error{Code: Internal, Message: err.Error()}
}

// Is reports whether err is of the given class.
func Is(err error, code Code) bool {
	classified, ok := errors.AsType[*Error](err)
	return ok && classified.Code == code
}
