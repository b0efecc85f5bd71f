package edge

import (
	"cmp"
	"math"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// place is a point on the globe, in degrees.
type place struct{ latitude, longitude float64 }

// angleTo is the great-circle distance, in radians.
func (p place) angleTo(q place) float64 {
	const radians = math.Pi / 180
	haversine := func(degrees float64) float64 { return math.Pow(math.Sin(degrees*radians/2), 2) }
	h := haversine(q.latitude-p.latitude) + math.Cos(p.latitude*radians)*math.Cos(q.latitude*radians)*haversine(q.longitude-p.longitude)
	return 2 * math.Asin(math.Sqrt(min(max(h, 0), 1)))
}

func (e *Edge) trusts(address netip.Addr) bool {
	return slices.ContainsFunc(e.settings.TrustedProxies, func(n network) bool { return n.Contains(address.Unmap()) })
}

// callerOf returns the last address on a request's way that is not a trusted proxy's, and whether it has come through one.
func (e *Edge) callerOf(r *http.Request) (caller netip.Addr, proxied bool) {
	peer, _ := netip.ParseAddrPort(r.RemoteAddr) // It is TCP.
	caller = peer.Addr()
	proxied = e.trusts(caller)
	hops := strings.Split(strings.Join(r.Header.Values("X-Forwarded-For"), ","), ",")
	for _, hop := range slices.Backward(hops) {
		address, err := netip.ParseAddr(strings.TrimSpace(hop))
		if err != nil || !e.trusts(caller) {
			break
		}
		caller = address
	}
	return caller.Unmap(), proxied
}

// placeOf returns where a caller is, by a trusted proxy's headers or else by the caller's address.
func (e *Edge) placeOf(r *http.Request) (_ place, known bool) {
	caller, proxied := e.callerOf(r)
	if proxied && e.settings.LatitudeHeader != "" {
		if found, valid := parsePlace(r.Header.Get(e.settings.LatitudeHeader), r.Header.Get(e.settings.LongitudeHeader)); valid {
			return found, true
		}
	}
	return e.lookUp(caller)
}

func parsePlace(latitudeText, longitudeText string) (_ place, valid bool) {
	latitude, err := strconv.ParseFloat(latitudeText, 64)
	if err != nil {
		return place{}, false
	}
	longitude, err := strconv.ParseFloat(longitudeText, 64)
	if err != nil {
		return place{}, false
	}
	if latitude == 0 && longitude == 0 { // Some CDNs say this where they do not know.
		return place{}, false
	}
	return place{latitude: latitude, longitude: longitude}, math.Abs(latitude) <= 90 && math.Abs(longitude) <= 180
}

func (e *Edge) lookUp(address netip.Addr) (_ place, known bool) {
	if e.addresses == nil {
		return place{}, false
	}
	var record struct {
		Location struct {
			Latitude  *float64 `maxminddb:"latitude"`
			Longitude *float64 `maxminddb:"longitude"`
		} `maxminddb:"location"`
	}
	err := e.addresses.Lookup(address).Decode(&record)
	if err != nil || record.Location.Latitude == nil || record.Location.Longitude == nil {
		return place{}, false
	}
	return place{latitude: *record.Location.Latitude, longitude: *record.Location.Longitude}, true
}

// nearestFirst puts the healthy regions before the others. A caller whose place is unknown is taken to be at the default region.
func (e *Edge) nearestFirst(r *http.Request) []*upstream {
	from, known := e.placeOf(r)
	if !known {
		from = e.defaultRegion.place
	}
	byDistance := slices.SortedStableFunc(slices.Values(e.regions), func(a, b *upstream) int {
		return cmp.Compare(from.angleTo(a.place), from.angleTo(b.place))
	})
	var healthy, others []*upstream
	for _, u := range byDistance {
		if u.isReady() {
			healthy = append(healthy, u)
		} else {
			others = append(others, u)
		}
	}
	return append(healthy, others...)
}
