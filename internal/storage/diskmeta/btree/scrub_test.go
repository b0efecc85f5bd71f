package btree

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func TestAScrubbedTreeHasNothingOfDeletedKeys(t *testing.T) {
	chance := rand.New(rand.NewPCG(1, 2))
	for round := range 8 {
		m := newMemory()
		tree := Open(m, Pointer{})
		var deleted []string
		for i := range 600 {
			key := fmt.Sprintf("%03d-%s-kept", chance.IntN(500), strings.Repeat("x", chance.IntN(280)))
			if chance.IntN(8) <= round%7 {
				key = fmt.Sprintf("%s-secret-%d", key[:len(key)-5], i)
				deleted = append(deleted, key)
			}
			must(t, tree.Put([]byte(key), make([]byte, chance.IntN(300))))
		}
		for _, key := range deleted {
			_, err := tree.Delete([]byte(key))
			must(t, err)
		}
		root := commit(t, tree, m)
		before, pages := contentOf(t, Open(m, root))
		hasSecret := func() bool {
			return slices.ContainsFunc(slices.Collect(maps.Keys(pages)), func(address uint64) bool { return bytes.Contains(m.pages[address], []byte("secret")) })
		}
		if !hasSecret() {
			t.Fatalf("round %d has left nothing to scrub", round)
		}
		scrubbed := make(map[uint64][]byte)
		must(t, Open(m, root).Scrub(func(address uint64, page []byte) error {
			scrubbed[address] = page
			return nil
		}))
		maps.Copy(m.pages, scrubbed)
		after, _ := contentOf(t, Open(m, root))
		if hasSecret() || !maps.Equal(before, after) {
			t.Fatalf("round %d: a deleted key is left (%t), or the items differ", round, hasSecret())
		}
		tree = Open(m, root)
		for key := range before {
			if _, found, err := tree.Get([]byte(key)); !found {
				t.Fatalf("round %d: %q is not found: %v", round, key, err)
			}
		}
	}
}
