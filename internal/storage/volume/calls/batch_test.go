package calls

import (
	"reflect"
	"testing"
	"unsafe"
)

func FuzzWanted(f *testing.F) {
	f.Add(Wanted{Path: "b", Number: -1}.Append(Wanted{Path: "a/b", Number: 7}.Append(nil)))
	f.Add(make([]byte, 12*(MaxBatch+1)))
	f.Fuzz(func(t *testing.T, data []byte) {
		all, err := ParseWanted(data)
		if err != nil {
			return
		}
		var again []byte
		for _, wanted := range all {
			again = wanted.Append(again)
		}
		if len(all) > MaxBatch || string(again) != string(data) {
			t.Fatalf("%q was read as %+v", data, all)
		}
	})
}

var sampleListing = Listing{
	Directory: Attributes{
		FileID: FileID{Inode: 1, Born: 2},
		Mode:   3, UID: 4, GID: 5, Links: 6, Size: 7, Blocks: 8, Accessed: 9, Modified: 10, Changed: 11,
	},
	Entries:    []Entry{{Name: "name", Inode: 12, Type: 13, Next: 14, Attributes: Attributes{Size: 15}}},
	IsComplete: true,
}

func FuzzBatchReplies(f *testing.F) {
	f.Add(sampleListing.Append(nil))
	f.Add(AppendContent(nil, []byte("data")))
	f.Fuzz(func(t *testing.T, data []byte) {
		listings, _ := ParseListings(data)
		contents, _ := ParseContents(data)
		if len(listings)*ListingSize > len(data) || len(contents)*ContentSize > len(data) {
			t.Fatalf("%d bytes gave %d listings and %d contents", len(data), len(listings), len(contents))
		}
	})
}

func TestAListingComesBack(t *testing.T) {
	encoded := sampleListing.Append(nil)
	if want := ListingSize + EntrySize + len("name"); len(encoded) != want {
		t.Errorf("it takes %d bytes, not %d", len(encoded), want)
	}
	decoded, err := ParseListings(encoded)
	if err != nil || !reflect.DeepEqual(decoded, []Listing{sampleListing}) {
		t.Errorf("%+v: %v", decoded, err)
	}
	if _, err := ParseListings(encoded[:len(encoded)-1]); err == nil {
		t.Error("a listing that is cut short was accepted")
	}
}

// A running sandbox shares these with the servers of later releases.
func TestLayoutOfTheCache(t *testing.T) {
	got := []uintptr{
		uintptr(Attach), uintptr(ReadMany), ListingSize, EntrySize, uintptr(TableLease),
		unsafe.Sizeof(ChangeTable{}), unsafe.Sizeof(OpenTable{}), uintptr(FileCounter(12345)), uintptr(EntriesCounter(12345)),
	}
	want := []uintptr{21, 23, 80, 96, 50e6, 65536, 15848, 2122, 7185}
	if !reflect.DeepEqual(got, want) {
		t.Fatal(got)
	}
}
