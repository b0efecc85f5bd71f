package edge

import (
	"cmp"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"ramet/internal/fleet/routing"
	"ramet/internal/sys/errdefs"
	"ramet/internal/sys/region"
)

// pinPrefix comes before a region's name, for clients that take only a URL.
const pinPrefix = "/regions/"

var portHost = regexp.MustCompile(`^[0-9]+-(sb[a-z0-9]{22})(?:\.|:|$)`)

func (e *Edge) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if host := portHost.FindStringSubmatch(strings.ToLower(r.Host)); host != nil { // The path and the headers are the sandbox's.
		caller, _ := e.callerOf(r)
		r.Header.Set("X-Forwarded-For", caller.String())
		e.ownerOrDefault(host[1]).forward(w, r)
		return
	}
	pinned, err := e.takePin(r)
	if err != nil {
		refuse(w, err)
		return
	}
	match := e.match(r)
	if only := cmp.Or(e.fixedRegion(match), pinned); only != nil {
		only.forward(w, r)
		return
	}
	e.serveByRule(w, r, match)
}

// fixedRegion returns the only region that can serve a request, whatever its pin says, or nil.
func (e *Edge) fixedRegion(match routing.Match) *upstream {
	switch match.Rule.Region {
	case routing.KeysRegion:
		return e.defaultRegion
	case routing.IDRegion, routing.SandboxRegion, routing.SnapshotRegion:
		return e.ownerOf(match.Subject)
	case routing.SignerRegion:
		if match.Subject == "" {
			return nil
		}
		return e.ownerOrDefault(match.Subject)
	default:
		return nil
	}
}

// serveByRule serves a request that has no pin and no fixed region.
func (e *Edge) serveByRule(w http.ResponseWriter, r *http.Request, match routing.Match) {
	switch match.Rule.Region {
	case routing.DefaultRegion, routing.KeysRegion, routing.IDRegion:
		e.defaultRegion.forward(w, r)
	case routing.NearestRegion:
		e.nearestFirst(r)[0].forward(w, r)
	case routing.RegionWithCapacity:
		e.create(w, r)
	case routing.SandboxRegion:
		e.forwardToNamed(w, r, sandboxes, match.Subject)
	case routing.SnapshotRegion:
		e.forwardToNamed(w, r, snapshots, match.Subject)
	case routing.QueryRegion:
		e.ownerOrDefault(r.URL.Query().Get("sandbox")).forward(w, r)
	case routing.BodyRegion:
		e.forwardToFirstRef(w, r)
	case routing.SignerRegion:
		cmp.Or(e.signerOf(r), e.defaultRegion).forward(w, r)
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

// takePin returns the region to which a header or the path pins a request, or nil. It removes the pin from the path.
func (e *Edge) takePin(r *http.Request) (*upstream, *errdefs.Error) {
	name := r.Header.Get(routing.RegionHeader)
	if rest, found := strings.CutPrefix(r.URL.Path, pinPrefix); found {
		name, rest, _ = strings.Cut(rest, "/")
		r.URL.Path = "/" + rest
		r.URL.RawPath = strings.TrimPrefix(r.URL.RawPath, pinPrefix+name)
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

// ownerOf returns the region that an id names, or nil.
func (e *Edge) ownerOf(id string) *upstream {
	id, _, _ = strings.Cut(id, ":") // E2B adds a tag to a snapshot's id.
	code := region.CodeOf(id)
	return e.find(func(u *upstream) bool { return u.code == code })
}

func (e *Edge) ownerOrDefault(id string) *upstream { return cmp.Or(e.ownerOf(id), e.defaultRegion) }

func (e *Edge) serveHealth(w http.ResponseWriter) {
	if !slices.ContainsFunc(e.regions, (*upstream).isReady) {
		refuse(w, errdefs.New(errdefs.Unavailable, "no region is healthy"))
		return
	}
	e.serveLiveness(w)
}

func (e *Edge) serveLiveness(w http.ResponseWriter) {
	states := make(map[region.Name]bool)
	for _, u := range e.regions {
		states[u.name] = u.isReady()
	}
	reply(w, http.StatusOK, map[string]any{"status": "ok", "regions": states})
}
