package diskmeta

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"ramet/internal/storage/diskmeta/btree"
)

// memory has a disk's nodes, from its second page on.
type memory [][]byte

func (m *memory) ReadPage(address uint64, page []byte) error {
	if index := address/PageSize - 1; index < uint64(len(*m)) {
		copy(page, (*m)[index])
		return nil
	}
	return errors.New("there is no such page")
}

func (m *memory) WritePage(_ uint64, page []byte) (uint64, error) {
	*m = append(*m, slices.Clone(page))
	return uint64(len(*m)) * PageSize, nil
}

func (*memory) FreePage(uint64) {}

const dataStart = 1 << 30

var oneSpan = Manifest{Spans: []Span{{Range: Range{PageSize, 2 * dataStart}}}}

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

func (m *memory) commit(t failer, s *Store) btree.Pointer {
	root, err := s.Commit(m)
	must(t, err)
	return root
}

const upper, dirIno, fileIno = 2, 3, 4

func sampleFile() *Inode {
	return &Inode{Mode: unix.S_IFREG | 0o644, Links: 2, Size: 5, Extents: []Extent{{Length: PageSize, Source: dataStart}}}
}

// sample has /dir/file, a hard link to that at /link, and a whiteout at /gone.
func sample(t failer, m *memory) *Store {
	s := Open(m, btree.Pointer{})
	_, err := s.Format(0)
	must(t, err)
	must(t, errors.Join(
		s.PutInode(upper, &Inode{Mode: unix.S_IFDIR, Links: 3, Size: 3}),
		s.PutInode(dirIno, &Inode{Mode: unix.S_IFDIR, Links: 2, Size: 1}),
		s.PutInode(fileIno, sampleFile()),
		s.Link(upper, Entry{"dir", dirIno, unix.S_IFDIR}),
		s.Link(upper, Entry{"link", fileIno, unix.S_IFREG}),
		s.Link(upper, Entry{Name: "gone"}),
		s.Link(dirIno, Entry{"file", fileIno, unix.S_IFREG}),
	))
	return s
}

func TestRecordsOfAnySizeComeBackWhole(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var m memory
		s := Open(&m, btree.Pointer{})
		for range 4 { // Each replaces the one before, which may be longer.
			number := rapid.Uint32()
			inode := Inode{
				Mode: unix.S_IFREG | number.Draw(t, "mode")&0o7777, UID: number.Draw(t, "uid"), GID: number.Draw(t, "gid"), Links: number.Draw(t, "links"),
				Size: rapid.Uint64Max(math.MaxInt64).Draw(t, "size"), Modified: rapid.Int64().Draw(t, "modified"), Born: rapid.Int64().Draw(t, "born"),
			}
			if size := rapid.OneOf(rapid.IntRange(0, 64<<10), rapid.IntRange(partSize-90, partSize)).Draw(t, "attribute"); size > 0 {
				inode.Xattrs = map[string]string{"user.a": strings.Repeat("\x00", size), "user.b": ""}
			}
			for i := range uint64(rapid.SampledFrom([]int{0, 1, 900}).Draw(t, "extents")) {
				inode.Extents = append(inode.Extents, Extent{Offset: i << 40, Length: PageSize * (i + 1), Source: i << 30})
			}
			must(t, s.PutInode(7, &inode))
			got, err := Open(&m, m.commit(t, s)).Inode(7)
			if err != nil || !reflect.DeepEqual(got, inode) {
				t.Fatalf("%v: got %.300v", err, fmt.Sprint(got))
			}
		}
		must(t, s.DeleteInode(7))
		if root := m.commit(t, s); root != (btree.Pointer{}) {
			t.Fatalf("something is left, at %v", root)
		}
	})
}

func TestCheckSumsUpADisk(t *testing.T) {
	var m memory
	got, err := Open(&m, m.commit(t, sample(t, &m))).Check(oneSpan, 1<<20)
	want := Summary{Used: []Range{{PageSize, 2 * PageSize}, {dataStart, dataStart + PageSize}}, DataPages: 1, NodePages: 1, Inodes: 4, LastIno: fileIno}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestCheckNamesEachFault(t *testing.T) {
	withFile := func(change func(*Inode)) func(*Store) error {
		return func(s *Store) error {
			file := sampleFile()
			change(file)
			return s.PutInode(fileIno, file)
		}
	}
	for fault, damage := range map[string]func(*Store) error{
		"inode 4: it has data in no layer":      withFile(func(i *Inode) { i.Extents[0].Source = 4 * dataStart }),
		"inode 4: the disk is too small":        withFile(func(i *Inode) { i.Extents[0].Length = 2 << 20 }),
		"the page at 4096 is used twice":        withFile(func(i *Inode) { i.Extents[0].Source = PageSize }),
		"inode 4: its extent is cut off":        withFile(func(i *Inode) { i.Extents[0].Length = 2 * AddressSpace }),
		"inode 4: it is of an unknown type":     withFile(func(i *Inode) { i.Mode = 0o644 }),
		"inode 4: it has data that its type":    withFile(func(i *Inode) { i.Target = "x" }),
		"inode 4: it has entries, or not as":    withFile(func(i *Inode) { i.Links = 1 }),
		"inode 4: it has no record":             func(s *Store) error { return s.DeleteInode(fileIno) },
		"inode 4: its record lacks a part":      func(s *Store) error { return s.tree.Put(recordKey(fileIno, 2), nil) },
		"inode 2: it is a directory, and has":   func(s *Store) error { return s.Link(dirIno, Entry{"cycle", upper, unix.S_IFDIR}) },
		"inode 3: it has not as many entries":   func(s *Store) error { return s.Link(dirIno, Entry{Name: "more"}) },
		`inode 4: its name "x" is not in inode`: func(s *Store) error { return s.tree.Put(linkKey(fileIno, dirIno, "x"), nil) },
		`the entry "gone" of inode 2`:           func(s *Store) error { return s.tree.Put(entryKey(upper, "gone"), []byte{4, RootIno}) },
		"1 entries name no inode":               func(s *Store) error { return s.tree.Put(entryKey(upper, "gone"), []byte{8, 99}) },
		`../escape" is impossible`:              func(s *Store) error { return s.Link(upper, Entry{Name: "../escape"}) },
	} {
		var m memory
		s := sample(t, &m)
		must(t, damage(s))
		if _, err := Open(&m, m.commit(t, s)).Check(oneSpan, 1<<20); err == nil || !strings.Contains(err.Error(), fault) {
			t.Errorf("want %s, got %v", fault, err)
		}
	}
}

func TestCheckKeepsToItsLimits(t *testing.T) {
	for fault, most := range map[string]limits{"its record takes": {100, 999, 999}, "more than 9 extents": {9999, 9, 999}, "more than 9 runs": {9999, 999, 9}} {
		var m memory
		s, file := sample(t, &m), sampleFile()
		for i := range uint64(100) {
			file.Extents = append(file.Extents, Extent{Offset: (i + 1) * PageSize, Length: PageSize, Source: dataStart + 2*(i+1)*PageSize})
		}
		must(t, s.PutInode(fileIno, file))
		m.commit(t, s)
		s.limits = most
		if _, err := s.Check(oneSpan, 1<<20); err == nil || !strings.Contains(err.Error(), fault) {
			t.Errorf("want %s, got %v", fault, err)
		}
	}
}

// Forks allocate the same addresses, so two different edits can give the same inode.
func TestCompareTellsEqualRecordsOfSiblingsApart(t *testing.T) {
	var m memory
	base := m.commit(t, sample(t, &m))
	edited := sampleFile()
	edited.Extents[0].Source += PageSize
	var siblings []*Store
	for _, file := range []*Inode{edited, edited, sampleFile()} {
		s := Open(&m, base)
		must(t, s.PutInode(fileIno, file))
		siblings = append(siblings, Open(&m, m.commit(t, s)))
	}
	changes, err := Compare(siblings[0], siblings[1], 100)
	if want := (Changes{RootIno: {UpperDir: true}, upper: {"dir": true, "link": true}, dirIno: {"file": true}}); err != nil || !reflect.DeepEqual(changes, want) {
		t.Errorf("got %v, %v", changes, err)
	}
	if changes, err := Compare(Open(&m, base), siblings[2], 100); err != nil || len(changes) != 0 {
		t.Errorf("with no edit, got %v, %v", changes, err)
	}
	if _, err := Compare(siblings[0], siblings[1], 2); !errors.Is(err, ErrTooManyChanges) {
		t.Errorf("past the limit, got %v", err)
	}
}

func FuzzManifest(f *testing.F) {
	f.Add(string(Manifest{Root: btree.Pointer{Address: PageSize, Stamp: 7}, Spans: []Span{{Range{PageSize, 3 * PageSize}, 1}, {Range{dataStart, 2 * dataStart}, 0}}}.Encode()))
	f.Fuzz(func(t *testing.T, file string) {
		m, err := ReadManifest(strings.NewReader(file), 2)
		if err != nil {
			return
		}
		if string(m.Encode()) != file {
			t.Fatalf("it was read as %v", m)
		}
		for _, span := range m.Spans {
			if got, _ := m.SpanOf(span.Range); got != span || span.Layer >= 2 {
				t.Fatalf("%v is found as %v", span, got)
			}
		}
	})
}
