package edge

import (
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"strings"

	"ramet/internal/fleet/routing"
	"ramet/internal/sys/errdefs"
)

// The collections of Ramet's own API in which an edge looks for a name.
const (
	sandboxes = "/sandboxes/"
	snapshots = "/snapshots/"
)

// secretOf returns a request's key or token, from either header.
func secretOf(r *http.Request) string {
	_, bearer, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	return cmp.Or(r.Header.Get("X-API-Key"), strings.TrimSpace(bearer))
}

// nativeRequest returns a request of Ramet's own API, with the key of a request of any protocol.
func nativeRequest(r *http.Request, method, path string) *http.Request {
	return &http.Request{
		Method: method,
		Host:   r.Host,
		URL:    &url.URL{Path: "/api/v1" + path},
		Header: http.Header{"Authorization": {"Bearer " + secretOf(r)}},
	}
}

// search returns the first region that has a name in a collection. If none has, it returns those that could not say.
func (e *Edge) search(r *http.Request, collection, name string) (owner *upstream, silent []*upstream) {
	results := sendToAll(e.regions, func(u *upstream) (*response, error) {
		return u.sendQuick(r.Context(), nativeRequest(r, http.MethodGet, collection+name), nil)
	})
	for _, result := range results {
		if result.has(http.StatusOK) {
			return result.region, nil
		}
		if result.response == nil || result.has(http.StatusTooManyRequests) {
			silent = append(silent, result.region)
		}
	}
	return nil, silent
}

// forwardToNamed forwards a request to the region that has a sandbox or a snapshot.
func (e *Edge) forwardToNamed(w http.ResponseWriter, r *http.Request, collection, idOrName string) {
	idInToken, _, _ := strings.Cut(secretOf(r), "_")
	if owner := cmp.Or(e.ownerOf(idOrName), e.ownerOf(idInToken)); owner != nil {
		owner.forward(w, r)
		return
	}
	owner, silent := e.search(r, collection, idOrName)
	if len(silent) > 0 { // To say that there is none would have the caller make a second.
		refuse(w, errdefs.New(errdefs.Stopping, "%.70q may be in a region that does not answer: %s", idOrName, strings.Join(namesOf(silent), ", ")))
		return
	}
	cmp.Or(owner, e.defaultRegion).forward(w, r)
}

// forwardToFirstRef is for a request whose body names sandboxes and snapshots, which must all be of one region.
func (e *Edge) forwardToFirstRef(w http.ResponseWriter, r *http.Request) {
	body, err := e.readBody(w, r)
	if err != nil {
		refuse(w, err)
		return
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	var members map[string]struct{ Sandbox, Snapshot string }
	_ = json.Unmarshal(body, &members) // Members of other forms are passed over.
	for _, ref := range members {
		if ref.Sandbox != "" {
			e.forwardToNamed(w, r, sandboxes, ref.Sandbox)
			return
		}
		if ref.Snapshot != "" {
			e.forwardToNamed(w, r, snapshots, ref.Snapshot)
			return
		}
	}
	e.defaultRegion.forward(w, r)
}

// signerOf returns the region that recognizes E2B's signed URL of a file, which does not name its sandbox, or nil.
func (e *Edge) signerOf(r *http.Request) *upstream {
	if !r.URL.Query().Has("signature") {
		return nil
	}
	probe := r.Clone(r.Context())
	probe.Header.Set(routing.ProbeHeader, "1")
	results := sendToAll(e.regions, func(u *upstream) (*response, error) { return u.sendQuick(r.Context(), probe, nil) })
	for _, result := range results {
		if result.has(http.StatusNoContent) {
			return result.region
		}
	}
	return nil
}
