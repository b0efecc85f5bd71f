package native

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"math"
	"strings"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"ramet/internal/sys/errdefs"
)

var jsonFormat = huma.Format{
	Marshal: huma.DefaultJSONFormat.Marshal,
	Unmarshal: func(text []byte, into any) error {
		err := json.Unmarshal(text, into)
		if _, mistyped := errors.AsType[*json.UnmarshalTypeError](err); mistyped {
			return json.Unmarshal(withPlainIntegers(text), into)
		}
		return err
	},
}

// withPlainIntegers rewrites 2.0 and 2e3 in valid JSON. They are integers to a schema, but not to Go.
func withPlainIntegers(text []byte) []byte {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	var value any
	_ = decoder.Decode(&value)
	text, _ = json.Marshal(plainIntegers(value))
	return text
}

func plainIntegers(value any) any {
	switch value := value.(type) {
	case map[string]any:
		for name, member := range value {
			value[name] = plainIntegers(member)
		}
	case []any:
		for i, item := range value {
			value[i] = plainIntegers(item)
		}
	case json.Number:
		number, _ := value.Float64()
		isWhole := number == math.Trunc(number) && math.Abs(number) < math.MaxInt64
		if isWhole && strings.ContainsAny(string(value), ".eE") {
			return int64(number)
		}
	}
	return value
}

// dropNullBody is for the generated clients that send null where an optional body is left out.
func dropNullBody(ctx huma.Context, next func(huma.Context)) {
	const null = "null"
	r, w := humago.Unwrap(ctx)
	op := ctx.Operation()
	if r.ContentLength != int64(len(null)) || !takesJSON(op) || op.RequestBody.Required {
		next(ctx)
		return
	}
	text, err := io.ReadAll(r.Body)
	if err != nil {
		writeError(w, newError(errdefs.From(err)))
		return
	}
	r.Body = io.NopCloser(strings.NewReader(strings.TrimPrefix(string(text), null)))
	next(ctx)
}
