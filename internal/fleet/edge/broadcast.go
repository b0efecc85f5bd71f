package edge

import (
	"cmp"
	"net/http"
	"strings"

	"ramet/internal/sys/errdefs"
)

// broadcast changes a setting in all regions. To repeat such a request does no harm.
func (e *Edge) broadcast(w http.ResponseWriter, r *http.Request) {
	body, err := e.readBody(w, r)
	if err != nil {
		refuse(w, err)
		return
	}
	results := sendToAll(e.regions, func(u *upstream) (*response, error) { return u.sendQuick(r.Context(), r, body) })
	var success *response
	var missed []*upstream
	for _, result := range results {
		switch {
		case result.response != nil && result.response.status < http.StatusMultipleChoices:
			success = cmp.Or(success, result.response)
		case result.has(http.StatusNotFound): // The region has nothing to delete.
		default:
			missed = append(missed, result.region)
		}
	}
	// If no region has taken the change, the default region's refusal says why, unless another region's reason differs.
	refusal := results[0].response
	if success == nil && refusal != nil && (len(missed) == 0 || missed[0] == e.defaultRegion) {
		refusal.write(w)
		return
	}
	if len(missed) > 0 {
		refuse(w, errdefs.New(errdefs.Unavailable, "it is not in force in %s; send it again", strings.Join(namesOf(missed), ", ")))
		return
	}
	success.write(w)
}
