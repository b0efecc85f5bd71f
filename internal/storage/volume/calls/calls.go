// Package calls is the protocol between a guest's kernel and a volume: its messages, their encoding, and the guest's client.
// Calls travel over a stream socket, one at a time.
//
// A call names its file by path, and but for a lock needs no earlier call. So a guest goes on with a new
// server, or as a copy of itself, whatever has become of the volume meanwhile.
// A running sandbox outlives its server, so numbers and layouts never change; new work gets a new Op.
package calls

import "time"

// Op is a kind of call.
type Op uint32

// The calls. Each answers with the attributes of its file, if it has one.
const (
	Stat     Op = iota + 1
	Open        // Keeps the file, even if it is removed, until Close or the machine's end.
	Close       // Mode has the flags below. It has no reply.
	Read        // Offset, Length -> data
	Write       // Offset, data
	Append      // data -> Offset, where it was put
	Sync        //
	Change      // Changes, and the fields that it names
	List        // Offset, a position as getdents64 gives it -> data, as that writes it
	Create      // Mode, UID, GID, and for a symbolic link its target as data
	Link        // The new path as data.
	Rename      // The new path as data. Mode has the flags of renameat2.
	Remove      // Mode says whether it is a directory.
	ReadLink    // -> data
	Space       // -> Size is the volume's, and Offset what is free
	Grow        // Length, the least size
	Lock        // Mode, a LockMode, and Offset, which names the lease -> Offset, the file's stamp. EAGAIN if another lease is in the way.
	Relock      // Lock for a lease that the guest has. Length is its stamp, and Modified the file's time. ESTALE if it is lost.
	Unlock      // Offset. It needs no mount and no path.
	TestLock    // Mode, Offset -> Offset, the LockMode of a lease that is in the way
	Attach      // -> descriptors of a ChangeTable and an OpenTable, once for each mount and server
	ListMany    // Wanted directories as data -> a Listing of each, as data
	ReadMany    // Wanted files as data -> the content of each, as data
	Listen      // -> the descriptor of a socket that brings the machine's Events. EEXIST while the last such socket is open.
	Watch       // Inodes as data -> Offset, the number of the volume's last change, and the attributes of its root
	Seek        // Offset, and SEEK_DATA or SEEK_HOLE as Mode -> Offset
	Punch       // Offset, Length
)

// The flags of a Close.
const (
	// ClosesWriter says that the descriptor was open for writing.
	ClosesWriter = 1 << iota
	// StaysOpen says that the machine has other descriptors of the file.
	StaysOpen
)

// LockMode is the strength of a lease on a whole file. A guest holds one while any of its programs has a lock on the file.
//
// A lease stays exclusive until the guest's last lock has gone. That keeps a second sandbox out of SQLite's
// shared memory, which its first user locks exclusively for a moment, and then shared for as long as it stays.
type LockMode uint32

// The modes, from the weakest to the strongest.
const (
	Unlocked LockMode = iota
	Shared
	Exclusive
)

// LockRetry is the longest that a guest waits before it asks for a lease again.
const LockRetry = 50 * time.Millisecond

// Repeatable reports whether making a call twice is as good as once.
func (op Op) Repeatable() bool {
	return op != Append && op != Create && op != Link && op != Rename && op != Remove
}

// Pins reports whether the server may keep a call's file open until Close.
func (op Op) Pins() bool {
	return op == Open || op == Read || op == Write || op == Append || op == Grow || op == Punch
}

// What a Change sets.
const (
	SetMode = 1 << iota
	SetUID
	SetGID
	SetLength
	SetAccessed
	SetModified
)

// Limits on a message.
const (
	MaxData = 256 << 10
	MaxPath = 4000
)

// FileID tells a file from a later one of the same name. Its zero value matches any.
type FileID struct {
	Inode uint64
	Born  int64
}

// Arguments are the numbers of a request. Times are nanoseconds since 1970.
type Arguments struct {
	Op                      Op
	Changes, Mode, UID, GID uint32
	File                    FileID
	Offset, Length          int64
	Accessed, Modified      int64
}

// Request is one call. Its Path is from the volume's root, and empty for that itself.
type Request struct {
	Arguments
	Mount, Path string
	Data        []byte
}

// Attributes describe a file.
type Attributes struct {
	FileID
	Mode, UID, GID, Links       uint32
	Size, Blocks                int64
	Accessed, Modified, Changed int64
}

// Results are the numbers of a reply.
type Results struct {
	Errno uint32
	// Layout changes whenever a directory is removed, renamed or given other permissions. It is zero if that cannot be known.
	Layout int64
	Offset int64
	Attributes
}

// Reply answers a request.
type Reply struct {
	Results
	Data []byte
	// Descriptors come only with the replies to Attach and Listen. Whoever holds the reply closes them.
	Descriptors []int
	// Connection is what Caller.Connections was when the reply came. It is not sent.
	Connection uint64
}
