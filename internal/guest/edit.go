package guest

// Edit changes one name on the disk. The data of a file follows it as TagStdout
// messages, which leave out its holes. Names are bytes, since they need not be UTF-8.
type Edit struct {
	Path []byte `json:"path"`
	// Was is what must be there. New is what replaces it. Either may be nothing.
	Was    *Inode `json:"was,omitempty"`
	New    *Inode `json:"new,omitempty"`
	Target []byte `json:"target,omitempty"`
}

// Inode is a file, a directory, a symbolic link or a named pipe.
type Inode struct {
	// Mode has the type and the permissions, as in stat(2).
	Mode uint32 `json:"mode"`
	UID  uint32 `json:"uid"`
	GID  uint32 `json:"gid"`
	Size int64  `json:"size"`
	// Xattrs has a line "NAME"="VALUE" for each extended attribute, quoted as in Go.
	Xattrs string `json:"xattrs,omitempty"`
	// ModifiedNS is compared if it is not zero, and never set.
	ModifiedNS int64 `json:"modified_ns,omitempty"`
}
