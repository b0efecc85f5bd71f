package native

import (
	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"ramet/internal/api"
	"ramet/internal/sys/errdefs"
)

// wholeQuery refuses a query that Huma would read only in part.
func wholeQuery(ctx huma.Context, next func(huma.Context)) {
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
