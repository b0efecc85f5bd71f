package database

import (
	"log/slog"

	"ramet/internal/sys/errdefs"
)

// outage is a failure to get an answer from the fleet's database. Its message hides the database's address from callers.
type outage struct {
	cause error
	// hadNoEffect is set if the statement surely did not happen.
	hadNoEffect bool
}

func (outage) Error() string { return "the fleet's database does not answer; nothing is lost" }

func (o outage) Unwrap() []error {
	return []error{errdefs.New(errdefs.Unavailable, "%s", o.Error()), o.cause}
}

// LogValue gives the operator the cause.
func (o outage) LogValue() slog.Value { return slog.StringValue(o.cause.Error()) }
