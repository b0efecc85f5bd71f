package volume

import (
	"errors"
	"fmt"
	"path"

	"golang.org/x/sys/unix"

	"ramet/internal/storage/volume/calls"
)

// Entry is a directory, a regular file, a named pipe or a symbolic link of a volume. Sockets are left out, as in tar.
type Entry struct {
	// Name begins with the volume's id.
	Name string
	calls.Attributes
	// Target is a symbolic link's. SameAs is the earlier name of a file that has several.
	Target, SameAs string
}

// Sink takes volumes, each directory before its contents.
type Sink interface {
	AddEntry(entry Entry) error
	// AddData takes a part of the last regular file, in place of any that came for the same bytes. What never comes is zeros.
	AddData(data []byte, offset int64) error
}

// Held are the volumes that existed at one moment. A volume that is deleted afterwards keeps its files until Release.
type Held struct{ folders []*folder }

// Hold calls meanwhile while no volume is made or deleted, and then holds all the volumes. There may be only one Held at a time.
func (s *Service) Hold(meanwhile func() error) (Held, error) {
	s.changing.Lock()
	defer s.changing.Unlock()
	if err := meanwhile(); err != nil {
		return Held{}, err
	}
	held := Held{folders: s.ownedBy("")}
	for _, f := range held.folders {
		f.mu.Lock()
		f.held = true
		f.mu.Unlock()
	}
	return held, nil
}

// Release ends the hold, and finishes the deletes that have waited for it.
func (h Held) Release() (err error) {
	for _, f := range h.folders {
		f.mu.Lock()
		f.held = false
		isDeleted := f.gone
		f.mu.Unlock()
		if isDeleted {
			err = errors.Join(err, f.destroy())
		}
	}
	return err
}

// CopyTo gives each volume as it is when its turn comes, whatever is written to it meanwhile.
func (h Held) CopyTo(to Sink) error {
	for _, f := range h.folders {
		if err := f.copyTo(to); err != nil {
			return fmt.Errorf("the volume %s of the project %s: %w", f.Name, f.Project, err)
		}
	}
	return nil
}

func (f *folder) copyTo(to Sink) error {
	z, err := f.freeze()
	if err != nil {
		return err
	}
	defer z.release()
	for _, n := range z.nodes {
		if err := z.copyNode(n, to); err != nil {
			return err
		}
	}
	return nil
}

func (z *frozen) copyNode(n *node, to Sink) error {
	entry := Entry{Name: path.Join(z.folder.ID, n.nameThen()), Attributes: n.was}
	switch {
	case n.first != nil:
		entry.SameAs = path.Join(z.folder.ID, n.first.nameThen())
	case kindOf(n.was) == unix.S_IFLNK:
		target, err := n.readBlock(z.spool, n.saved[0], 0)
		if err != nil {
			return err
		}
		entry.Target = string(target)
	case kindOf(n.was) == unix.S_IFREG:
		if err := to.AddEntry(entry); err != nil {
			return err
		}
		return z.readFile(n, to)
	}
	return to.AddEntry(entry)
}
