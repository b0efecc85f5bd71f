package btree

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// memory is a disk whose pages are never overwritten.
type memory struct {
	pages map[uint64][]byte
	live  map[uint64]bool
	// failAfter is the number of writes that succeed, if it is not negative.
	failAfter, reads, writes int
}

func newMemory() *memory {
	return &memory{pages: map[uint64][]byte{}, live: map[uint64]bool{}, failAfter: -1}
}

func (m *memory) ReadPage(address uint64, page []byte) error {
	m.reads++
	if m.pages[address] == nil {
		return errors.New("there is no such page")
	}
	copy(page, m.pages[address])
	return nil
}

var errFull = errors.New("full")

func (m *memory) WritePage(old uint64, page []byte) (uint64, error) {
	if m.failAfter == 0 {
		return 0, errFull
	}
	m.failAfter--
	m.writes++
	address := uint64(len(m.pages) + 1)
	m.pages[address], m.live[address] = slices.Clone(page), true
	if old != 0 {
		m.FreePage(old)
	}
	return address, nil
}

func (m *memory) FreePage(address uint64) {
	if !m.live[address] {
		panic("a page is freed twice")
	}
	delete(m.live, address)
}

type failer interface {
	Helper()
	Fatalf(string, ...any)
}

func must(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func commit(t failer, tree *Tree, m *memory) Pointer {
	root, err := tree.Commit(m, rand.Uint64())
	must(t, err)
	return root
}

func contentOf(t failer, tree *Tree) (content map[string]string, pages map[uint64]bool) {
	content, pages = map[string]string{}, map[uint64]bool{}
	must(t, tree.Walk(func(address uint64) { pages[address] = true }, func(key, value []byte) error {
		content[string(key)] = string(value)
		return nil
	}))
	return content, pages
}

func differingKeys(a, b map[string]string) (keys []string) {
	all := maps.Clone(a)
	maps.Copy(all, b)
	for _, key := range slices.Sorted(maps.Keys(all)) {
		x, inA := a[key]
		y, inB := b[key]
		if x != y || inA != inB {
			keys = append(keys, key)
		}
	}
	return keys
}

func diffOf(t failer, m *memory, a, b Pointer) (keys []string) {
	must(t, Diff(Open(m, a), Open(m, b), func(key []byte) error {
		keys = append(keys, string(key))
		return nil
	}))
	return keys
}

func TestTreeIsAMapWhoseVersionsLast(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m, want := newMemory(), map[string]string{}
		tree := Open(m, Pointer{})
		type version struct {
			root    Pointer
			content map[string]string
		}
		versions := []version{{content: map[string]string{}}}
		// Long keys make a deep tree of few items.
		padding := strings.Repeat("k", rapid.SampledFrom([]int{0, MaxKey - 4}).Draw(t, "padding"))
		eachKey := func(t *rapid.T, use func(key string)) {
			first, stride := rapid.IntRange(0, 999).Draw(t, "first"), rapid.SampledFrom([]int{1, 1, 7, 999}).Draw(t, "stride")
			for i := range rapid.SampledFrom([]int{1, 20, 300, 1000}).Draw(t, "count") {
				use(fmt.Sprintf("%04d%s", (first+i*stride)%1000, padding))
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"put": func(t *rapid.T) {
				value := strings.Repeat(rapid.SampledFrom([]string{"a", "b"}).Draw(t, "letter"), rapid.SampledFrom([]int{0, 9, 200, MaxValue}).Draw(t, "size"))
				eachKey(t, func(key string) {
					must(t, tree.Put([]byte(key), []byte(value)))
					want[key] = value
				})
			},
			"delete": func(t *rapid.T) {
				eachKey(t, func(key string) {
					found, err := tree.Delete([]byte(key))
					if _, had := want[key]; err != nil || found != had {
						t.Fatalf("%.4s: %t, %v", key, found, err)
					}
					delete(want, key)
				})
			},
			"get and scan": func(t *rapid.T) {
				from := fmt.Sprintf("%04d%s", rapid.IntRange(0, 999).Draw(t, "from"), padding)
				value, found, err := tree.Get([]byte(from))
				if wanted, has := want[from]; err != nil || found != has || string(value) != wanted {
					t.Fatalf("%.4s: %t, %v", from, found, err)
				}
				var keys []string
				must(t, tree.Scan([]byte(from), func(key, _ []byte) bool {
					keys = append(keys, string(key))
					return true
				}))
				if !slices.Equal(keys, slices.DeleteFunc(slices.Sorted(maps.Keys(want)), func(key string) bool { return key < from })) {
					t.Fatalf("a scan gives %d other keys", len(keys))
				}
			},
			"fail to commit": func(t *rapid.T) {
				m.failAfter = rapid.IntRange(0, 5).Draw(t, "writes")
				if _, err := tree.Commit(m, rand.Uint64()); err != nil && !errors.Is(err, errFull) {
					t.Fatal(err)
				}
				m.failAfter = -1
			},
			"commit": func(t *rapid.T) {
				root := commit(t, tree, m)
				content, pages := contentOf(t, Open(m, root))
				if !maps.Equal(content, want) || !maps.Equal(pages, m.live) {
					t.Fatalf("%d items for %d, and %d pages for %d", len(content), len(want), len(pages), len(m.live))
				}
				earlier := rapid.SampledFrom(versions).Draw(t, "earlier")
				if !slices.Equal(diffOf(t, m, earlier.root, root), differingKeys(earlier.content, want)) {
					t.Fatal("the diff is wrong")
				}
				versions = append(versions, version{root, content})
				if rapid.Bool().Draw(t, "reopen") {
					tree = Open(m, root)
				}
			},
		})
	})
}

func numberKey(i int) []byte { return binary.BigEndian.AppendUint64(nil, uint64(i)) }

func largeTree(t failer, m *memory, items int) (*Tree, Pointer) {
	tree := Open(m, Pointer{})
	for i := range items {
		must(t, tree.Put(numberKey(i), make([]byte, 100)))
	}
	return tree, commit(t, tree, m)
}

func TestAChangeCostsOnePathOfPages(t *testing.T) {
	m := newMemory()
	tree, before := largeTree(t, m, 50_000)
	m.reads, m.writes = 0, 0
	must(t, tree.Put(numberKey(31_337), []byte("changed")))
	must(t, tree.Put(numberKey(7), make([]byte, 100))) // as it is
	after := commit(t, tree, m)
	if m.writes != 3 {
		t.Errorf("%d pages were written", m.writes)
	}
	m.reads = 0
	if keys := diffOf(t, m, before, after); !slices.Equal(keys, []string{string(numberKey(31_337))}) || m.reads != 6 {
		t.Errorf("%d pages were read for %q", m.reads, keys)
	}
}

func TestDeletingGivesPagesBack(t *testing.T) {
	m := newMemory()
	tree, _ := largeTree(t, m, 50_000)
	for i := range 50_000 {
		if i%100 != 0 {
			_, err := tree.Delete(numberKey(i))
			must(t, err)
		}
	}
	commit(t, tree, m)
	if least := 500 * 110 / capacity; len(m.live) > 5*least {
		t.Errorf("%d pages hold what fits on %d", len(m.live), least)
	}
}

func TestHostilePagesAreRefused(t *testing.T) {
	at := func(address uint64) []byte { return Pointer{Address: address}.encode() }
	leaf := &node{items: []item{{key: []byte("a")}}}
	for fault, nodes := range map[string][]*node{
		"is at the wrong depth": {{level: 1, items: []item{{value: at(1)}}}},                                         // a cycle
		"out of order":          {{level: 1, items: []item{{value: at(2)}, {key: []byte("b"), value: at(2)}}}, leaf}, // a shared subtree
		"cannot be read":        {{level: 1, items: []item{{value: at(9)}}}},
		"its parent names":      {{level: 1, items: []item{{value: Pointer{2, 1}.encode()}}}, leaf},
		"number of items":       {{}},
		"cut off":               {{level: 1, items: []item{{value: []byte("short")}}}},
	} {
		m := newMemory()
		for i, n := range nodes {
			m.pages[uint64(i+1)] = make([]byte, PageSize)
			n.encode(0, m.pages[uint64(i+1)])
		}
		walkErr := Open(m, Pointer{Address: 1}).Walk(func(uint64) {}, func(_, _ []byte) error { return nil })
		scanErr := Open(m, Pointer{Address: 1}).Scan(nil, func(_, _ []byte) bool { return true })
		for _, err := range []error{walkErr, scanErr} {
			if err == nil || !strings.Contains(err.Error(), fault) || !strings.Contains(err.Error(), "the node at ") {
				t.Errorf("%s: %v", fault, err)
			}
		}
	}
}

// Pages are cut short here, so that a fuzzer's changes mostly hit what is read.
func FuzzPages(f *testing.F) {
	const used = 96
	var seed []byte
	for _, n := range []*node{
		{level: 1, items: []item{{value: Pointer{Address: 2}.encode()}, {key: []byte("m"), value: Pointer{Address: 3}.encode()}}},
		{items: []item{{key: []byte("a"), value: []byte("1")}, {key: []byte("b")}}},
		{items: []item{{key: []byte("m"), value: []byte("2")}}},
	} {
		page := make([]byte, PageSize)
		n.encode(0, page)
		seed = append(seed, page[:used]...)
	}
	f.Add(seed)
	f.Fuzz(func(t *testing.T, data []byte) {
		m := newMemory()
		for page := range slices.Chunk(data, used) {
			address := uint64(len(m.pages) + 1)
			m.pages[address], m.live[address] = page, true
		}
		tree := Open(m, Pointer{Address: 1})
		var last []byte
		visited := map[uint64]int{}
		err := tree.Walk(func(address uint64) { visited[address]++ }, func(key, value []byte) error {
			got, _, err := tree.Get(key)
			if bytes.Compare(key, last) <= 0 || err != nil || !bytes.Equal(got, value) {
				t.Fatalf("%q follows %q, and a look-up gives %q, %v", key, last, got, err)
			}
			last = key
			return nil
		})
		if err != nil {
			return
		}
		if slices.Max(slices.Collect(maps.Values(visited))) > 1 {
			t.Fatal("a node was visited twice")
		}
		want, _ := contentOf(t, tree)
		_, err = tree.Delete(last)
		must(t, err)
		delete(want, string(last))
		if got, _ := contentOf(t, Open(m, commit(t, tree, m))); !maps.Equal(got, want) {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}
