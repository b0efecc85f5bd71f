package volume

import (
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"ramet/internal/guest"
	"ramet/internal/storage/volume/calls"
)

// Write makes or replaces a file, and makes its parents. On an error the old content stays.
func (v Files) Write(name string, mode *uint32, data io.Reader) (guest.FileInfo, error) {
	return v.write(&upload{folder: v.folder}, name, mode, data)
}

// WriteNew is Write, but refuses a name that is taken by the time that the data has come.
func (v Files) WriteNew(name string, mode *uint32, data io.Reader) (guest.FileInfo, error) {
	return v.write(&upload{folder: v.folder, exclusive: true}, name, mode, data)
}

func (v Files) write(in *upload, name string, mode *uint32, data io.Reader) (guest.FileInfo, error) {
	defer in.discard()
	err := withCleanPath(name, func(name string) error {
		if err := in.receive(data); err != nil {
			return err
		}
		// Even a caller that syncs later needs the data on the disk before it replaces a file.
		// Anyone's sync can make the new name last, and a power cut would then leave neither version.
		if v.unsynced && !v.folder.exists(name) {
			return nil
		}
		return in.sync()
	})
	if err != nil {
		return guest.FileInfo{}, err
	}
	if err := v.edit(name, func(name string) error { return in.placeLocked(name, mode) }); err != nil {
		return guest.FileInfo{}, err
	}
	return v.Stat(name)
}

// upload is a file that lies beside its volume until it is whole, and counts against the volume's size meanwhile.
type upload struct {
	folder *folder
	// exclusive refuses to replace a file.
	exclusive bool

	file   *os.File
	length int64
	// taken is the room that it has of the volume.
	taken  int64
	synced bool
}

func (in *upload) receive(data io.Reader) (err error) {
	if err := in.take(blockSize); err != nil {
		return err
	}
	in.file, err = os.CreateTemp(filepath.Dir(in.folder.path), "incoming-")
	if err != nil {
		return err
	}
	_, err = io.CopyBuffer(in, data, make([]byte, 64<<10))
	return err
}

func (in *upload) take(bytes int64) error {
	return in.folder.change(func() error {
		return in.folder.takeLocked(bytes, func() error {
			in.taken += bytes
			return nil
		})
	})
}

func (in *upload) Write(data []byte) (int, error) {
	in.length += int64(len(data))
	if err := in.take(blockSize + roundToBlocks(in.length) - in.taken); err != nil {
		return 0, err
	}
	return in.file.Write(data)
}

func (in *upload) sync() error {
	if in.synced {
		return nil
	}
	in.synced = true
	return in.file.Sync()
}

// placeLocked gives the upload its name. It keeps the owner and the mode of a regular file that it replaces.
func (in *upload) placeLocked(name string, mode *uint32) error {
	inherited := calls.Attributes{Mode: defaultFileMode, UID: owner, GID: owner}
	if old, err := in.folder.stat(name); err == nil {
		if err := in.prepareToReplace(old); err != nil {
			return err
		}
		if kindOf(old) == unix.S_IFREG {
			inherited = old
		}
	}
	if err := chownAt(int(in.file.Fd()), "", int(inherited.UID), int(inherited.GID)); err != nil {
		return err
	}
	if err := in.file.Chmod(os.FileMode(permissionsOf(valueOr(mode, inherited.Mode), unix.S_IFREG))); err != nil {
		return err
	}
	if err := in.folder.makeDirsLocked(parentOf(name), defaultDirMode); err != nil {
		return err
	}
	if err := in.folder.moveInLocked(unix.AT_FDCWD, in.file.Name(), fileID{}, name, 0); err != nil {
		return err
	}
	in.taken = 0 // The room is the volume's file's now.
	// The file comes whole, but programs wait for the events of one that is written.
	for _, mask := range []uint32{unix.IN_CREATE, unix.IN_MODIFY, unix.IN_CLOSE_WRITE} {
		in.folder.notices.addEntry(name, mask, 0)
	}
	return nil
}

func (in *upload) prepareToReplace(old calls.Attributes) error {
	if in.exclusive {
		return unix.EEXIST
	}
	if kindOf(old) == unix.S_IFDIR {
		return unix.EISDIR
	}
	return in.sync() // This waits under the lock only if the name was taken after the data had come.
}

// discard frees what an upload holds, whether it has been placed or not.
func (in *upload) discard() {
	if in.file != nil {
		_ = in.file.Close()           // Its writes and its sync have reported their own errors.
		_ = os.Remove(in.file.Name()) // After a success it is gone.
	}
	_ = in.take(-in.taken) // The volume may have gone.
}
