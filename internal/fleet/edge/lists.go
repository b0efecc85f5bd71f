package edge

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"maps"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"ramet/internal/fleet/routing"
	"ramet/internal/project/fairshare"
	"ramet/internal/sys/errdefs"
	"ramet/internal/sys/region"
)

const (
	nextHeader    = "X-Next-Token"
	missingHeader = "Ramet-Missing-Regions"
)

// cursors has the cursor of each region that has more items. An edge's own cursor is an encoding of this.
type cursors map[region.Name]string

func parseCursors(text string) (_ cursors, valid bool) {
	at := make(cursors)
	if text == "" {
		return at, true
	}
	decoded, err := base64.RawURLEncoding.DecodeString(text)
	if err != nil {
		return nil, false
	}
	err = json.Unmarshal(decoded, &at)
	return at, err == nil && len(at) > 0
}

func (c cursors) encode() string {
	encoded, _ := json.Marshal(c) // Strings always encode.
	return base64.RawURLEncoding.EncodeToString(encoded)
}

// item is one element of a region's list.
type item struct {
	from region.Name
	id   string
	at   time.Time
	raw  json.RawMessage
}

// listing reads and writes the pages of a route that covers all regions.
type listing routing.Paging

// list serves one page of a list that covers all regions.
func (e *Edge) list(w http.ResponseWriter, r *http.Request, l listing) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil { // The region refuses such a query. If it were encoded anew, it would pass without its filter.
		e.defaultRegion.forward(w, r)
		return
	}
	at, valid := parseCursors(query.Get(l.Cursor))
	if !valid {
		refuse(w, errdefs.Field(l.Cursor, "is not what the page before has given"))
		return
	}
	isFirstPage := len(at) == 0
	regions := slices.DeleteFunc(slices.Clone(e.regions), func(u *upstream) bool {
		_, hasMore := at[u.name]
		return !isFirstPage && !hasMore
	})
	limit := l.divideLimit(query, len(regions))

	holds := make(map[*upstream]*fairshare.Hold) // The regions are read at once, and a hold has no lock.
	for _, u := range regions {
		holds[u] = e.buffersOf(r).Hold()
		defer holds[u].Release()
	}
	results := sendToAll(regions, func(u *upstream) (*response, error) {
		return u.sendQuickHeld(r.Context(), l.requestFrom(r, query, at[u.name]), nil, holds[u])
	})
	if slices.ContainsFunc(results, func(got result) bool { return errors.Is(got.err, errNoRoom) }) {
		refuse(w, errNoRoom) // To call the region missing would leave it out of all later pages too.
		return
	}
	found := l.collect(results)
	if found.refusal != nil && (len(found.pages) == 0 || found.refusal.status == http.StatusTooManyRequests) {
		found.refusal.write(w)
		return
	}
	if len(found.pages) == 0 && isFirstPage {
		refuse(w, errdefs.New(errdefs.Stopping, "no region answers"))
		return
	}

	taken := merge(found.pages, limit, orderOf(query))
	for _, it := range taken {
		at[it.from] = it.id
	}
	for _, left := range found.pages {
		if len(left) > 0 { // The region's page was cut short, so the next one begins after its last item that was taken.
			found.next[left[0].from] = at[left[0].from]
		}
	}
	l.write(w, taken, found.next, namesOf(found.missing))
}

// divideLimit returns how many items the merged page may have. Where no region's page can be cut short, it lowers the
// limit in the query to one region's share instead.
func (l listing) divideLimit(query url.Values, regions int) int {
	limit, err := strconv.Atoi(cmp.Or(query.Get("limit"), "100"))
	if l.IDIsCursor {
		return limit // The regions refuse one that is not valid.
	}
	if err == nil && limit > 0 && l.Cursor != "" {
		query.Set("limit", strconv.Itoa(max(1, limit/max(regions, 1))))
	}
	return math.MaxInt
}

// requestFrom returns the request for one region's page.
func (l listing) requestFrom(r *http.Request, query url.Values, cursor string) *http.Request {
	query = maps.Clone(query)
	query.Del(l.Cursor)
	if cursor != "" {
		query.Set(l.Cursor, cursor)
	}
	request := r.Clone(r.Context())
	request.URL.RawQuery = query.Encode()
	return request
}

// regionPages is what the regions have given for one page of a list.
type regionPages struct {
	pages [][]item
	next  cursors
	// missing are the regions that have given no page, and refusal is the first response that says why.
	missing []*upstream
	refusal *response
}

func (l listing) collect(results []result) regionPages {
	found := regionPages{next: make(cursors)}
	for _, result := range results {
		if !result.has(http.StatusOK) {
			found.missing = append(found.missing, result.region)
			found.refusal = cmp.Or(found.refusal, result.response)
			continue
		}
		page, next, err := l.read(result.response)
		if err != nil {
			found.missing = append(found.missing, result.region)
			continue
		}
		found.pages = append(found.pages, page)
		if next != "" {
			found.next[result.region.name] = next
		}
	}
	return found
}

func (l listing) read(got *response) (items []item, next string, err error) {
	array := got.body
	next = got.header.Get(nextHeader)
	if l.Member != "" {
		var page map[string]json.RawMessage
		if err := json.Unmarshal(got.body, &page); err != nil {
			return nil, "", err
		}
		_ = json.Unmarshal(page["next"], &next) // The last page has none.
		array = page[l.Member]
	}
	var elements []json.RawMessage
	if err := json.Unmarshal(array, &elements); err != nil {
		return nil, "", err
	}
	for _, raw := range elements {
		var fields struct { // Ramet's own API has the first of each pair, and E2B's the second.
			ID, SandboxID string
			CreatedAt     time.Time `json:"created_at"`
			StartedAt     time.Time
		}
		if err := json.Unmarshal(raw, &fields); err != nil {
			return nil, "", err
		}
		items = append(items, item{
			from: got.from.name,
			id:   cmp.Or(fields.ID, fields.SandboxID),
			at:   cmp.Or(fields.CreatedAt, fields.StartedAt),
			raw:  raw,
		})
	}
	return items, next, nil
}

// order reports whether an item comes before the best one so far.
type order func(candidate, best item) bool

func newestFirst(candidate, best item) bool { return candidate.at.After(best.at) }

func oldestFirst(candidate, best item) bool { return !candidate.at.After(best.at) }

func orderOf(query url.Values) order {
	if query.Get("order") == "asc" {
		return oldestFirst
	}
	return newestFirst
}

// merge removes the first items from several sorted pages, and returns them. It keeps the order within each page.
func merge(pages [][]item, limit int, isBefore order) []item {
	var taken []item
	for len(taken) < limit {
		best := -1
		for i, page := range pages {
			if len(page) > 0 && (best < 0 || isBefore(page[0], pages[best][0])) {
				best = i
			}
		}
		if best < 0 {
			break
		}
		taken = append(taken, pages[best][0])
		pages[best] = pages[best][1:]
	}
	return taken
}

func (l listing) write(w http.ResponseWriter, items []item, next cursors, missing []string) {
	array := make([]json.RawMessage, len(items))
	for i, it := range items {
		array[i] = it.raw
	}
	page := map[string]any{l.Member: array}
	if len(next) > 0 {
		page["next"] = next.encode()
		w.Header().Set(nextHeader, next.encode())
	}
	if len(missing) > 0 {
		page["missing_regions"] = missing
		w.Header().Set(missingHeader, strings.Join(missing, ", "))
	}
	if l.Member == "" {
		reply(w, http.StatusOK, array)
		return
	}
	reply(w, http.StatusOK, page)
}
