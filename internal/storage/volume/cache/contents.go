package cache

import (
	"golang.org/x/sys/unix"

	"ramet/internal/storage/volume/calls"
)

type contentKey struct {
	epoch uint64
	inode uint64
}

// content is all the data of a small file.
type content struct {
	data []byte
	// stamp is from before the file was looked up. While that is current, the path has led to the same file throughout.
	stamp Stamp
	// isAhead is set while it has been fetched ahead, and not used.
	isAhead bool
}

// smallFile is the size up to which a file is fetched whole.
const smallFile = 128 << 10

func isSmallFile(a *calls.Attributes) bool {
	return a.Mode&unix.S_IFMT == unix.S_IFREG && a.Size <= smallFile
}

// Read returns a file's data from an offset to its end. The caller must not change it. If isKnown is false, the caller asks the server.
// pathOf gives the file's path, which is seldom needed.
func (m *Mount) Read(task Task, file *File, pathOf func() string, offset int64) (data []byte, isKnown bool) {
	if !m.IsCurrent(task, file) || file.Mode&unix.S_IFMT != unix.S_IFREG {
		return nil, false
	}
	if offset >= file.Size {
		return nil, true
	}
	if !isSmallFile(&file.Attributes) {
		return nil, false
	}
	data = m.recallContent(task, file)
	if data == nil {
		m.fetchContents(task, pathOf(), file)
		data = m.recallContent(task, file)
	}
	if int64(len(data)) != file.Size {
		return nil, false
	}
	return data[offset:], true
}

func (m *Mount) recallContent(task Task, file *File) []byte {
	if !m.lock(task) {
		return nil
	}
	defer m.unlock()
	c := m.contentLocked(file.Inode)
	if c == nil {
		return nil
	}
	if c.isAhead {
		c.isAhead = false
		m.contentCredit.hit()
	}
	return c.data
}

// contentLocked returns nil unless a file's content is there and current.
func (m *Mount) contentLocked(inode uint64) *content {
	c, found := m.cache.contents.get(contentKey{epoch: m.epoch, inode: inode})
	if !found || !m.isInPlaceLocked(inode, c.stamp) {
		return nil
	}
	return c
}

// located is a file with its path.
type located struct {
	File
	path string
}

// fetchContents reads a small file, and with it those that a walk would come to next.
func (m *Mount) fetchContents(task Task, path string, file *File) {
	if len(path) > calls.MaxPath || !m.lock(task) {
		return
	}
	first := located{File: *file, path: path}
	files := append([]located{first}, m.filesAheadLocked(&first)...)
	m.unlock()

	var request []byte
	replySize := 0
	for i := range files {
		request = calls.Wanted{Path: files[i].path, Number: files[i].Size}.Append(request)
		replySize += calls.ContentSize + int(files[i].Size)
	}
	reply := m.call(task, calls.ReadMany, "", request, make([]byte, replySize))
	all, err := calls.ParseContents(reply.Data)
	if err != nil || len(all) != len(files) {
		return
	}

	m.cache.mu.Lock()
	defer m.unlock()
	for i, data := range all {
		if int64(len(data)) != files[i].Size {
			continue
		}
		key := contentKey{epoch: files[i].Stamp.epoch, inode: files[i].Inode}
		m.cache.contents.put(key, &content{data: data, stamp: files[i].Stamp, isAhead: i > 0}, len(data))
	}
	m.contentCredit.spend(len(files) - 1)
}
