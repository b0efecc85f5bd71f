package ramet

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"strings"
)

// queryOf takes pairs of names and values, and leaves out the empty ones.
func queryOf(pairs ...string) url.Values {
	query := url.Values{}
	for ; len(pairs) > 0; pairs = pairs[2:] {
		if pairs[1] != "" {
			query.Add(pairs[0], pairs[1])
		}
	}
	return query
}

const missingRegions = "missing_regions"

// IsIncomplete reports whether a list lacks regions that did not answer. What the others have comes with such an error.
func IsIncomplete(err error) bool {
	var refusal *Error
	return errors.As(err, &refusal) && refusal.Field == missingRegions
}

func incomplete(missing []string) error {
	if len(missing) == 0 {
		return nil
	}
	return &Error{Code: Unavailable, Field: missingRegions, Message: "the list lacks regions that did not answer: " + strings.Join(missing, ", ")}
}

// listAll gathers the pages of a list, which has its items under a key.
func listAll[Item any](ctx context.Context, c *Client, path, key string, filter url.Values) ([]Item, error) {
	all := []Item{}
	err := eachPage(ctx, c, path, filter, func(page map[string]json.RawMessage) error {
		var items []Item
		err := json.Unmarshal(page[key], &items)
		all = append(all, items...)
		return err
	})
	return all, err
}

func eachPage(ctx context.Context, c *Client, path string, filter url.Values, take func(map[string]json.RawMessage) error) error {
	query := url.Values{"limit": {"1000"}}
	var gaps error
	for maps.Copy(query, filter); ; {
		var page map[string]json.RawMessage
		var next string
		var missing []string
		if err := c.call(ctx, request{method: http.MethodGet, path: api + path, query: query}, &page); err != nil {
			return err
		} else if json.Unmarshal(page[missingRegions], &missing) == nil {
			gaps = incomplete(missing)
		}
		if err := take(page); err != nil || json.Unmarshal(page["next"], &next) != nil {
			return cmp.Or(err, gaps)
		}
		query.Set("after", next)
	}
}

// answerTo makes a request, and returns what it answers.
func answerTo[Answer any](ctx context.Context, c *Client, r request) (answer Answer, err error) {
	err = c.call(ctx, r, &answer)
	return answer, err
}
