package imagecache

import (
	"slices"
	"testing"

	"ramet/internal/image/fetcher"
)

var twoLayers = []string{"a-lower", "a-upper"}

func mebibytes(layer string, offset, length int64) fetcher.Range {
	return fetcher.Range{Layer: layer, Offset: offset << 20, Length: length << 20}
}

func TestReadsAreMergedInOrderAndWithinTheBudget(t *testing.T) {
	earlier := []fetcher.Range{mebibytes("a-upper", 8, 1), mebibytes("a-lower", 0, 2)}
	reads := []fetcher.Range{
		mebibytes("a-lower", 1, 1),
		{Layer: "a-upper", Offset: 9<<20 + 4096, Length: 1<<20 - 4096},
		mebibytes("b-foreign", 0, 1),
		{Layer: "a-lower", Offset: -4096, Length: 4096},
		mebibytes("a-lower", 20, 8),
		mebibytes("a-lower", 8, 1),
	}
	got := mergeReads(earlier, reads, twoLayers, 8<<20)
	want := []fetcher.Range{mebibytes("a-upper", 8, 2), mebibytes("a-lower", 0, 2), mebibytes("a-lower", 8, 1)}
	if !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
	if decoded := decodePrefetch(encodePrefetch(want, twoLayers), twoLayers); !slices.Equal(decoded, want) {
		t.Errorf("it decodes as %v", decoded)
	}
}

func FuzzPrefetchList(f *testing.F) {
	f.Add(encodePrefetch([]fetcher.Range{mebibytes("a-upper", 8, 2), mebibytes("a-lower", 0, 200)}, twoLayers))
	f.Fuzz(func(t *testing.T, encoded []byte) {
		list := decodePrefetch(encoded, twoLayers)
		var cost int64
		for _, r := range list {
			cost += costOf(r)
		}
		if cost < 0 || cost > maxPrefetchBytes || !slices.Equal(decodePrefetch(encodePrefetch(list, twoLayers), twoLayers), list) {
			t.Fatalf("got %v", list)
		}
	})
}
