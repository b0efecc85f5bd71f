package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"ramet/internal/sys/errdefs"
)

// MaxJSONBody bounds a request's body that is read whole, unless the body is code.
const MaxJSONBody = 4 << 20

// ParseQuery fails where URL.Query would skip a malformed parameter, and so drop the filter of a list.
func ParseQuery(r *http.Request) (url.Values, error) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, errdefs.Field("query", "is not escaped as a form: %.100s", err)
	}
	return query, nil
}

// DecodeStrictly decodes JSON, which may be empty. It refuses an unknown option by name, since to ignore the option
// would be to pretend that it holds.
func DecodeStrictly(body []byte, value any) error {
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(value)
	if err == io.EOF {
		return nil
	}
	if err != nil {
		return explainJSONError(err)
	}
	if rest := body[decoder.InputOffset():]; len(bytes.TrimSpace(rest)) > 0 {
		return errdefs.New(errdefs.Invalid, "the body has more than one JSON value")
	}
	return nil
}

func explainJSONError(err error) error {
	const longestName = 100
	if mistyped, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && mistyped.Field != "" {
		field := mistyped.Field[:min(len(mistyped.Field), longestName)]
		return errdefs.Field(field, "cannot be this %.50s", mistyped.Value)
	}
	if name, ok := strings.CutPrefix(err.Error(), "json: unknown field "); ok {
		return Unsupported(strings.Trim(name[:min(len(name), longestName)], `"`), "")
	}
	return errdefs.New(errdefs.Invalid, "the body is not JSON of this route's form: %.200s", err)
}

// Seconds converts an optional field of whole seconds. Zero seconds become the shortest duration that the domain takes.
func Seconds(field string, seconds *int64, fallback, most time.Duration) (time.Duration, error) {
	if seconds == nil {
		return fallback, nil
	}
	if *seconds < 0 || *seconds > int64(most/time.Second) {
		return 0, errdefs.Field(field, "must be from 0 to %d seconds", most/time.Second)
	}
	return max(time.Millisecond, time.Duration(*seconds)*time.Second), nil
}
