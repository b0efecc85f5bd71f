package template

import (
	"slices"
	"testing"

	"ramet/internal/image/imagecache"
)

func namesOf(records []Record) (names []string) {
	for _, r := range records {
		names = append(names, r.Name)
	}
	return names
}

func TestTemplatesAreListedInOrderAfterChanges(t *testing.T) {
	c := &Catalog{}
	c.records.replace([]Record{{Project: "p", Name: "b:2"}, {Project: "p", Name: "b-x:1"}, {Project: "q", Name: "b:3"}, {Project: "p", Name: "c:1"}})
	c.records.put([]Record{{Project: "p", Name: "b:1"}, {Project: "p", Name: "a:1"}, {Project: "p", Name: "b:2"}, {Project: "p", Name: "bb:1"}})
	c.records.remove("p", []string{"c:1", "missing:1"})
	for _, each := range []struct{ got, want []string }{
		{namesOf(c.List("p", "", 9)), []string{"a:1", "b-x:1", "b:1", "b:2", "bb:1"}},
		{namesOf(c.List("p", "b-x:1", 2)), []string{"b:1", "b:2"}},
		{namesOf(c.Tags("p", "b")), []string{"b:1", "b:2"}},
		{namesOf(c.Tags("p", "c")), nil},
	} {
		if !slices.Equal(each.got, each.want) {
			t.Errorf("got %v, want %v", each.got, each.want)
		}
	}
}

func TestAnImageIsNeededUntilItsLastTagGoes(t *testing.T) {
	c := &Catalog{}
	expect := func(want imagecache.Need) {
		t.Helper()
		if got := c.NeedOf("x"); got != want {
			t.Errorf("the need is %d, want %d", got, want)
		}
	}
	c.records.put([]Record{{Name: "a:1", Image: "x", Settings: Settings{Pool: 1}}, {Name: "a:2", Image: "x"}})
	expect(imagecache.NeededHere)
	c.records.put([]Record{{Name: "a:1", Image: "y"}})
	expect(imagecache.NeededAnywhere)
	c.records.remove("", []string{"a:2"})
	expect(imagecache.Unneeded)
}
