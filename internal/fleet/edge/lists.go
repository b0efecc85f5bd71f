package edge

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"maps"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"ramet/internal/fleet/region"
	"ramet/internal/fleet/routing"
	"ramet/internal/sys/errdefs"
)

// listing reads and writes the pages of a route that covers all regions.
type listing routing.Paging

const (
	nextHeader    = "X-Next-Token"
	missingHeader = "Ramet-Missing-Regions"
)

// cursors has one for each region that has more.
type cursors map[region.Name]string

type item struct {
	from region.Name
	id   string
	at   time.Time
	raw  json.RawMessage
}

func (l listing) read(a *answer) (items []item, next string, err error) {
	raws, next := a.body, a.header.Get(nextHeader)
	if l.Member != "" {
		var page map[string]json.RawMessage
		err = json.Unmarshal(a.body, &page)
		_ = json.Unmarshal(page["next"], &next) // The last page has none.
		raws = page[l.Member]
	}
	var all []json.RawMessage
	err = cmp.Or(err, json.Unmarshal(raws, &all))
	for _, raw := range all {
		var fields struct {
			ID, SandboxID string
			CreatedAt     time.Time `json:"created_at"`
			StartedAt     time.Time
		}
		err = cmp.Or(err, json.Unmarshal(raw, &fields))
		items = append(items, item{a.from.name, cmp.Or(fields.ID, fields.SandboxID), cmp.Or(fields.CreatedAt, fields.StartedAt), raw})
	}
	return items, next, err
}

// merge takes the first of several lists, and keeps the order within each.
func merge(pages [][]item, most int, oldestFirst bool) (taken []item) {
	for len(taken) < most {
		best := -1
		for i, page := range pages {
			if len(page) > 0 && (best < 0 || page[0].at.After(pages[best][0].at) != oldestFirst) {
				best = i
			}
		}
		if best < 0 {
			break
		}
		taken, pages[best] = append(taken, pages[best][0]), pages[best][1:]
	}
	return taken
}

func (e *Edge) list(w http.ResponseWriter, r *http.Request, l listing) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil { // The region refuses it. Encoded anew, it would pass without its filter.
		e.home.passOn(w, r)
		return
	}
	regions, at := e.regions, make(cursors)
	if given := query.Get(l.Cursor); given != "" {
		if decoded, err := base64.RawURLEncoding.DecodeString(given); err != nil || json.Unmarshal(decoded, &at) != nil || len(at) == 0 {
			refuse(w, errdefs.Field(l.Cursor, "is not what the page before has given"))
			return
		}
		regions = slices.DeleteFunc(slices.Clone(regions), func(u *upstream) bool { _, has := at[u.name]; return !has })
	}
	most, err := strconv.Atoi(cmp.Or(query.Get("limit"), "100"))
	if err == nil && most > 0 && !l.IDIsCursor && l.Cursor != "" { // No page can be cut short, so each has its share.
		query.Set("limit", strconv.Itoa(max(1, most/max(len(regions), 1))))
	}
	answers, errs := askAll(regions, func(u *upstream) (*answer, error) {
		own, ownQuery := r.Clone(r.Context()), maps.Clone(query)
		if ownQuery.Del(l.Cursor); at[u.name] != "" {
			ownQuery.Set(l.Cursor, at[u.name])
		}
		own.URL.RawQuery = ownQuery.Encode()
		return u.askBriefly(r.Context(), own, nil)
	})
	var pages [][]item
	var missing []*upstream
	var refusal *answer
	nexts := make(cursors)
	for i, a := range answers {
		var page []item
		if errs[i] == nil && a.status != http.StatusOK {
			refusal, errs[i] = cmp.Or(refusal, a), a
		} else if errs[i] == nil {
			page, nexts[a.from.name], errs[i] = l.read(a)
		}
		if errs[i] != nil {
			missing = append(missing, regions[i])
			delete(nexts, regions[i].name)
		} else {
			pages = append(pages, page)
		}
	}
	if refusal != nil && (len(pages) == 0 || refusal.status == http.StatusTooManyRequests) {
		refusal.write(w)
		return
	} else if len(pages) == 0 && len(at) == 0 {
		refuse(w, errdefs.New(errdefs.Stopping, "no region answers"))
		return
	} else if !l.IDIsCursor {
		most = math.MaxInt
	}
	taken := merge(pages, most, query.Get("order") == "asc")
	for _, it := range taken {
		at[it.from] = it.id
	}
	maps.DeleteFunc(nexts, func(_ region.Name, next string) bool { return next == "" })
	for _, left := range pages {
		if len(left) > 0 {
			nexts[left[0].from] = at[left[0].from]
		}
	}
	l.write(w, taken, nexts, namesOf(missing))
}

func (l listing) write(w http.ResponseWriter, items []item, nexts cursors, missing []string) {
	raws := make([]json.RawMessage, len(items))
	for i, it := range items {
		raws[i] = it.raw
	}
	page := map[string]any{l.Member: raws}
	if len(nexts) > 0 {
		encoded, _ := json.Marshal(nexts) // Strings always encode.
		page["next"] = base64.RawURLEncoding.EncodeToString(encoded)
		w.Header().Set(nextHeader, page["next"].(string))
	}
	if len(missing) > 0 {
		page["missing_regions"] = missing
		w.Header().Set(missingHeader, strings.Join(missing, ", "))
	}
	if l.Member == "" {
		reply(w, http.StatusOK, raws)
	} else {
		reply(w, http.StatusOK, page)
	}
}
