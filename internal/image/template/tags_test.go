package template

import (
	"context"
	"slices"
	"testing"
	"time"
)

// forgetfulStore leaves the records to the catalog's index.
type forgetfulStore struct{ Store }

func (forgetfulStore) DeleteTemplates(context.Context, string, ...string) error { return nil }

func TestOnlyOldBuildsWithoutATagAreDeleted(t *testing.T) {
	records := []Record{{Project: "p", Name: "t:stable", Build: "b"}}
	for i, build := range []string{"a", "b", "c", "d", "e", "f", "g", "h"} {
		age := time.Duration(7-i) * time.Hour
		records = append(records, Record{Project: "p", Name: "t:" + build, Build: build, BuiltAt: time.Now().Add(-age)})
	}
	c := &Catalog{store: forgetfulStore{}}
	c.records.replace(records)

	if err := c.DeleteOldBuilds(t.Context(), "p", "t", time.Minute); err != nil {
		t.Fatal(err)
	}
	var left []string
	for _, r := range c.Tags("p", "t") {
		left = append(left, r.Name)
	}
	// A tag names b, h is recent, and the four between them are spare.
	if want := []string{"t:stable", "t:b", "t:d", "t:e", "t:f", "t:g", "t:h"}; !slices.Equal(left, want) {
		t.Fatalf("got %v, want %v", left, want)
	}
}
