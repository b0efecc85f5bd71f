package calls

import "io"

// Event is what inotify is to report to the watches of one file or directory, about a change that another has made.
type Event struct {
	EventNumbers
	// Mount is empty only with IN_Q_OVERFLOW, which concerns all of a machine's mounts.
	Mount string
	// Name is that of a directory's entry, and empty if the event is about the target itself.
	Name string
}

// EventNumbers are the numbers of an event.
type EventNumbers struct {
	Target FileID
	// Mask has the bits of inotify. Cookie is the same in both halves of a rename.
	Mask, Cookie uint32
	// Change is the number of the volume's change, in the last event that a mount gets of it. It is zero in the others.
	Change int64
}

// Append encodes the event.
func (e *Event) Append(buffer []byte) []byte {
	return encode(buffer, &e.EventNumbers, []byte(e.Mount), []byte(e.Name))
}

// Read decodes an event.
func (e *Event) Read(from io.Reader, buffer *[]byte) error {
	var mount, name []byte
	err := decode(from, buffer, &e.EventNumbers, &mount, &name)
	e.Mount = string(mount)
	e.Name = string(name)
	return err
}

const (
	inodeSize = 8
	// MaxWatched is how many inodes one Watch can name.
	MaxWatched = MaxData / inodeSize
)

// EncodeInodes makes the data of a Watch.
func EncodeInodes(inodes []uint64) (data []byte) {
	for _, inode := range inodes {
		data = order.AppendUint64(data, inode)
	}
	return data
}

// InodeSet may have more inodes than were added. In return it has a fixed size, however many a guest watches.
type InodeSet [1 << inodeSetBits / 8]byte

const inodeSetBits = 16

// AddEncoded adds the inodes in the data of a Watch.
func (s *InodeSet) AddEncoded(data []byte) {
	for ; len(data) >= inodeSize; data = data[inodeSize:] {
		bit := hashOf(order.Uint64(data), inodeSetBits)
		s[bit/8] |= 1 << (bit % 8)
	}
}

// MayHave is true for each inode that was added.
func (s *InodeSet) MayHave(inode uint64) bool {
	bit := hashOf(inode, inodeSetBits)
	return s[bit/8]&(1<<(bit%8)) != 0
}
