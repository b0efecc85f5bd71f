package edge

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"ramet/internal/fleet/region"
	"ramet/internal/fleet/routing"
	"ramet/internal/sys/errdefs"
)

// pinPrefix comes before a region's name, for clients that take only a URL.
const pinPrefix = "/regions/"

var portHost = regexp.MustCompile(`^[0-9]+-(sb[a-z0-9]{22})(?:\.|:|$)`)

func (e *Edge) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if host := portHost.FindStringSubmatch(strings.ToLower(r.Host)); host != nil { // The path and the headers are the sandbox's.
		caller, _ := e.callerOf(r)
		r.Header.Set("X-Forwarded-For", caller.String())
		e.ownerOrHome(host[1]).passOn(w, r)
		return
	}
	pinned, err := e.takePin(r)
	if err != nil {
		refuse(w, err)
		return
	}
	match := e.match(r)
	if only := cmp.Or(e.fixedRegion(match), pinned); only != nil {
		only.passOn(w, r)
		return
	}
	e.serveByRule(w, r, match)
}

// fixedRegion returns the only region that can serve a request, whatever its pin says, or nil.
func (e *Edge) fixedRegion(match routing.Match) *upstream {
	switch match.Rule.Region {
	case routing.KeysRegion:
		return e.home
	case routing.IDRegion, routing.SandboxRegion, routing.SnapshotRegion:
		return e.ownerOf(match.Subject)
	case routing.SignerRegion:
		if match.Subject == "" {
			return nil
		}
		return e.ownerOrHome(match.Subject)
	default:
		return nil
	}
}

// serveByRule serves a request that has no pin and no fixed region.
func (e *Edge) serveByRule(w http.ResponseWriter, r *http.Request, match routing.Match) {
	switch match.Rule.Region {
	case routing.DefaultRegion, routing.KeysRegion, routing.IDRegion:
		e.home.passOn(w, r)
	case routing.NearestRegion:
		e.nearestFirst(r)[0].passOn(w, r)
	case routing.RegionWithCapacity:
		e.create(w, r)
	case routing.SandboxRegion:
		e.passToNamed(w, r, "sandboxes", match.Subject)
	case routing.SnapshotRegion:
		e.passToNamed(w, r, "snapshots", match.Subject)
	case routing.QueryRegion:
		e.ownerOrHome(r.URL.Query().Get("sandbox")).passOn(w, r)
	case routing.BodyRegion:
		e.passToFirstRef(w, r)
	case routing.SignerRegion:
		e.passToSigner(w, r)
	case routing.EveryRegion:
		e.broadcast(w, r)
	case routing.MergedRegions:
		e.list(w, r, listing(match.Rule.Paging))
	case routing.EdgeHealth:
		e.serveHealth(w)
	case routing.EdgeLiveness:
		e.serveLiveness(w)
	default:
		panic(fmt.Sprintf("a route asks for the region %q, which the edge does not know", match.Rule.Region))
	}
}

// takePin returns nil if there is none.
func (e *Edge) takePin(r *http.Request) (*upstream, *errdefs.Error) {
	name := r.Header.Get(region.Header)
	if rest, found := strings.CutPrefix(r.URL.Path, pinPrefix); found {
		name, rest, _ = strings.Cut(rest, "/")
		r.URL.Path, r.URL.RawPath = "/"+rest, strings.TrimPrefix(r.URL.RawPath, pinPrefix+name)
	}
	pinned := e.find(func(u *upstream) bool { return string(u.name) == name })
	if name != "" && pinned == nil {
		return nil, errdefs.Field("region", "there is no %.50q, only %s", name, strings.Join(namesOf(e.regions), ", "))
	}
	return pinned, nil
}

func namesOf(regions []*upstream) (names []string) {
	for _, u := range regions {
		names = append(names, string(u.name))
	}
	return names
}

// ownerOf returns nil unless it is an id of one of the regions.
func (e *Edge) ownerOf(id string) *upstream {
	id, _, _ = strings.Cut(id, ":") // E2B adds a tag to a snapshot's.
	code := region.CodeOf(id)
	return e.find(func(u *upstream) bool { return u.code == code })
}

func (e *Edge) ownerOrHome(id string) *upstream { return cmp.Or(e.ownerOf(id), e.home) }

func (e *Edge) serveHealth(w http.ResponseWriter) {
	if !slices.ContainsFunc(e.regions, func(u *upstream) bool { return u.health.Load().ready }) {
		refuse(w, errdefs.New(errdefs.Unavailable, "no region is healthy"))
		return
	}
	e.serveLiveness(w)
}

func (e *Edge) serveLiveness(w http.ResponseWriter) {
	states := make(map[region.Name]bool)
	for _, u := range e.regions {
		states[u.name] = u.health.Load().ready
	}
	reply(w, http.StatusOK, map[string]any{"status": "ok", "regions": states})
}

// secretOf returns a request's key or token, from either header.
func secretOf(r *http.Request) string {
	_, bearer, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	return cmp.Or(r.Header.Get("X-API-Key"), strings.TrimSpace(bearer))
}

// nativeLike returns a request of Ramet's own API, by the caller of another.
func nativeLike(r *http.Request, method, path string) *http.Request {
	return &http.Request{Method: method, Host: r.Host, URL: &url.URL{Path: "/api/v1" + path}, Header: http.Header{"Authorization": {"Bearer " + secretOf(r)}}}
}

// search returns the region that has a name, the default first, or else those that have not said.
func (e *Edge) search(r *http.Request, kind, name string) (owner *upstream, silent []*upstream) {
	answers, errs := askAll(e.regions, func(u *upstream) (*answer, error) {
		return u.askBriefly(r.Context(), nativeLike(r, http.MethodGet, "/"+kind+"/"+name), nil)
	})
	for i, u := range e.regions {
		if errs[i] != nil || answers[i].status == http.StatusTooManyRequests {
			silent = append(silent, u)
		} else if answers[i].status == http.StatusOK {
			return u, nil
		}
	}
	return nil, silent
}

func (e *Edge) passToNamed(w http.ResponseWriter, r *http.Request, kind, name string) {
	tokenID, _, _ := strings.Cut(secretOf(r), "_")
	owner, silent := cmp.Or(e.ownerOf(name), e.ownerOf(tokenID)), []*upstream(nil)
	if owner == nil {
		owner, silent = e.search(r, kind, name)
	}
	if len(silent) > 0 { // To say that there is none would have the caller make a second.
		refuse(w, errdefs.New(errdefs.Stopping, "%.70q may be in a region that does not answer: %s", name, strings.Join(namesOf(silent), ", ")))
		return
	}
	cmp.Or(owner, e.home).passOn(w, r)
}

// passToFirstRef is for a request whose sandboxes and snapshots, which must be of one region, are in its body.
func (e *Edge) passToFirstRef(w http.ResponseWriter, r *http.Request) {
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
			e.passToNamed(w, r, "sandboxes", ref.Sandbox)
			return
		} else if ref.Snapshot != "" {
			e.passToNamed(w, r, "snapshots", ref.Snapshot)
			return
		}
	}
	e.home.passOn(w, r)
}

// passToSigner is for E2B's signed URL of a file, which does not name its sandbox.
func (e *Edge) passToSigner(w http.ResponseWriter, r *http.Request) {
	if !r.URL.Query().Has("signature") {
		e.home.passOn(w, r)
		return
	}
	probe := r.Clone(r.Context())
	probe.Header.Set(region.ProbeHeader, "1")
	answers, errs := askAll(e.regions, func(u *upstream) (*answer, error) { return u.askBriefly(r.Context(), probe, nil) })
	owner := e.home
	for i, u := range e.regions {
		if errs[i] == nil && answers[i].status == http.StatusNoContent {
			owner = u
		}
	}
	owner.passOn(w, r)
}

// broadcast makes a setting in all regions. To repeat it does no harm.
func (e *Edge) broadcast(w http.ResponseWriter, r *http.Request) {
	body, err := e.readBody(w, r)
	if err != nil {
		refuse(w, err)
		return
	}
	answers, errs := askAll(e.regions, func(u *upstream) (*answer, error) { return u.askBriefly(r.Context(), r, body) })
	var done *answer
	var missed []*upstream
	for i, a := range answers {
		if errs[i] == nil && a.status < 300 {
			done = cmp.Or(done, a)
		} else if errs[i] != nil || a.status != http.StatusNotFound {
			missed = append(missed, e.regions[i])
		}
	}
	switch {
	case done == nil && errs[0] == nil && (len(missed) == 0 || missed[0] == e.home):
		answers[0].write(w)
	case len(missed) > 0:
		refuse(w, errdefs.New(errdefs.Unavailable, "it is not in force in %s; send it again", strings.Join(namesOf(missed), ", ")))
	default:
		done.write(w)
	}
}
