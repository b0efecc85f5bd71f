package edge

import (
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

const goodFile = `default = "eu"
[[region]]
name = "eu"
url = "https://eu.example.com"
latitude = 50
longitude = 8.7
`

func TestBadSettingsAreRefusedByName(t *testing.T) {
	if _, err := parseSettings(goodFile); err != nil {
		t.Fatal(err)
	}
	changed := func(from, to string) string { return strings.Replace(goodFile, from, to, 1) }
	another := goodFile + goodFile[strings.Index(goodFile, "[["):]
	for text, cause := range map[string]string{
		"":                                   "[[region]]",
		changed(`default = "eu"`, ""):        "default",
		changed(`name = "eu"`, `name = "E"`): "name:",
		changed("https://", ""):              "url",
		changed(".com", ".com/api"):          "url",
		changed("//", "//a:b@"):              "url",
		changed("latitude = 50", ""):         "latitude",
		changed("50", "nan"):                 "latitude",
		changed("8.7", "181"):                "longitude",
		changed("8.7", `"east"`):             "longitude",
		changed("latitude", "lat"):           "region.lat",
		another:                              "twice",
		"deadline = 30\n" + goodFile:         "deadline",
		"deadline = '1ms'\n" + goodFile:      "deadline",
		"latitude-header = 'a'\n" + goodFile: "longitude-header",
		"latitude-header = 'a'\nlongitude-header = 'b'\n" + goodFile: "trusted-proxies",
		"trusted-proxies = ['cdn']\n" + goodFile:                     "trusted-proxies",
	} {
		if _, err := parseSettings(text); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func FuzzSettings(f *testing.F) {
	f.Add(goodFile)
	f.Fuzz(func(t *testing.T, text string) {
		if s, err := parseSettings(text); err == nil && newUpstream(s.Regions[0]).url.Host == "" {
			t.Fatal("a region has no host")
		}
	})
}

func TestDistances(t *testing.T) {
	for km, pair := range map[float64][2]place{5570: {{51.5074, -0.1278}, {40.7128, -74.006}}, 222: {{0, 179}, {0, -179}}, 20015: {{90, 0}, {-90, 0}}} {
		if got := 6371 * pair[0].angleTo(pair[1]); math.Abs(got-km) > 1 {
			t.Errorf("%v: %v km", pair, got)
		}
	}
}

func TestMergeKeepsEachListsOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var pages [][]item
		var all []int64
		for _, times := range rapid.SliceOf(rapid.SliceOf(rapid.Int64Range(0, 20))).Draw(t, "times") {
			slices.Sort(times)
			var page []item
			for _, at := range slices.Backward(times) {
				page, all = append(page, item{at: time.Unix(at, 0)}), append(all, -at)
			}
			pages = append(pages, page)
		}
		slices.Sort(all)
		most := rapid.IntRange(1, 30).Draw(t, "most")
		if taken := merge(pages, most, newestFirst); !slices.EqualFunc(taken, all[:min(most, len(all))], func(it item, at int64) bool { return it.at.Unix() == -at }) {
			t.Fatal(taken)
		}
	})
}
