package volume

import (
	"os"

	"golang.org/x/sys/unix"
)

// pin keeps a file that guests have open, so that they can go on using it after it was renamed.
type pin struct {
	file  *os.File
	users int
}

// maxPins bounds the pins of one machine. Its further files are found by their names each time.
const maxMachinePins = 256

func maxServerPins() int64 {
	var files unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &files) // It cannot fail.
	return int64(min(files.Cur/8, 1<<16))
}

// pinLocked takes a file over, and returns the one to use in its place.
func (f *folder) pinLocked(id fileID, file *os.File) *os.File {
	if f.pins[id] == nil {
		f.pins[id] = &pin{file: file}
	} else {
		_ = file.Close()
	}
	f.pins[id].users++
	return f.pins[id].file
}

func (f *folder) unpin(id fileID) {
	f.mu.Lock()
	defer f.mu.Unlock()
	p := f.pins[id]
	if p == nil {
		return
	}
	p.users--
	if p.users > 0 {
		return
	}
	delete(f.pins, id)
	if a, err := f.attributesOf(p.file); err == nil {
		f.closedLocked(a)
	}
	_ = p.file.Close() // Each write has reported its own error.
}
