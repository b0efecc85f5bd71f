package calls

import "math"

// MaxBatch is the most paths in one ListMany or ReadMany.
const MaxBatch = 256

// Wanted is one item in the data of a ListMany or a ReadMany.
type Wanted struct {
	Path string
	// Number is the position from which to list a directory, or how many bytes to read from the start of a file.
	Number int64
}

// Append encodes the item.
func (w Wanted) Append(buffer []byte) []byte {
	buffer = order.AppendUint64(buffer, uint64(w.Number))
	return appendText(buffer, w.Path)
}

// ParseWanted decodes the data of a ListMany or a ReadMany.
func ParseWanted(data []byte) (all []Wanted, _ error) {
	in := parser{rest: data}
	for len(in.rest) > 0 && len(all) < MaxBatch {
		number := int64(in.uint64())
		all = append(all, Wanted{Number: number, Path: string(in.text())})
	}
	if in.isShort || len(in.rest) > 0 {
		return nil, ErrMalformed
	}
	return all, nil
}

// Entry is one name in a directory.
type Entry struct {
	Name string
	// Inode, Type and Next are as getdents64 gives them.
	Inode uint64
	Type  uint8
	Next  int64
	// Attributes are zero for . and .., and for a file that has gone meanwhile.
	Attributes Attributes
}

// Listing is one item in the reply to a ListMany. The reply ends early if it is full.
type Listing struct {
	// Directory is zero if the path could not be listed.
	Directory Attributes
	Entries   []Entry
	// IsComplete is false if the reply had no room for more entries.
	IsComplete bool
}

// The encoded sizes of a listing without its entries, and of an entry without its name.
const (
	ListingSize = attributesSize + 8
	EntrySize   = attributesSize + 24

	attributesSize = 72
)

// Append encodes the listing.
func (l *Listing) Append(buffer []byte) []byte {
	buffer = l.Directory.append(buffer)
	var isComplete uint32
	if l.IsComplete {
		isComplete = 1
	}
	buffer = order.AppendUint32(buffer, isComplete)
	buffer = order.AppendUint32(buffer, uint32(len(l.Entries)))
	for i := range l.Entries {
		entry := &l.Entries[i]
		buffer = entry.Attributes.append(buffer)
		buffer = order.AppendUint64(buffer, entry.Inode)
		buffer = order.AppendUint64(buffer, uint64(entry.Next))
		buffer = order.AppendUint32(buffer, uint32(entry.Type))
		buffer = appendText(buffer, entry.Name)
	}
	return buffer
}

// ParseListings decodes the data of the reply to a ListMany.
func ParseListings(data []byte) (all []Listing, _ error) {
	in := parser{rest: data}
	for len(in.rest) > 0 {
		all = append(all, in.listing())
	}
	if in.isShort {
		return nil, ErrMalformed
	}
	return all, nil
}

func (p *parser) listing() (l Listing) {
	l.Directory = p.attributes()
	l.IsComplete = p.uint32() != 0
	count := int(p.uint32())
	if count > len(p.rest)/EntrySize {
		p.fail()
		return l
	}
	l.Entries = make([]Entry, count)
	for i := range l.Entries {
		entry := &l.Entries[i]
		entry.Attributes = p.attributes()
		entry.Inode = p.uint64()
		entry.Next = int64(p.uint64())
		entry.Type = uint8(p.uint32() & math.MaxUint8)
		entry.Name = string(p.text())
	}
	return l
}

// ContentSize is the encoded size of a file's content without its bytes.
const ContentSize = 4

// AppendContent encodes one item of the reply to a ReadMany. It is empty if the file could not be read.
// The reply ends early if it is full.
func AppendContent(buffer, content []byte) []byte { return appendText(buffer, content) }

// ParseContents decodes the data of the reply to a ReadMany. The contents lie in data.
func ParseContents(data []byte) (all [][]byte, _ error) {
	in := parser{rest: data}
	for len(in.rest) > 0 {
		all = append(all, in.text())
	}
	if in.isShort {
		return nil, ErrMalformed
	}
	return all, nil
}
