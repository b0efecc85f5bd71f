package layerdata

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"
)

// Filler stores the fetched data of one lazy layer. It is safe for concurrent use.
// Its ranges consist of whole blocks. Once the layer has been removed, its writes fail with fs.ErrNotExist.
type Filler struct {
	*Map
	dir     string
	mapFile *os.File
	data    *os.File
	states  States

	mu sync.Mutex
	// unsynced has the runs that are still only Written.
	unsynced []Run
}

// OpenFiller takes the path of a layer's map. The caller closes the filler.
func OpenFiller(mapPath string) (*Filler, error) {
	f := &Filler{dir: ContentDir(filepath.Split(mapPath))}
	if err := f.open(mapPath); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

func (f *Filler) open(mapPath string) (err error) {
	f.mapFile, err = os.Open(mapPath)
	if err != nil {
		return err
	}
	f.Map, err = ReadMap(f.mapFile)
	if err != nil {
		return err
	}
	f.data, err = os.OpenFile(filepath.Join(f.dir, DataFile), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	f.states.File, err = os.OpenFile(filepath.Join(f.dir, StatesFile), os.O_RDWR, 0)
	return err
}

// Close does not sync.
func (f *Filler) Close() {
	for _, file := range []*os.File{f.mapFile, f.data, f.states.File} {
		_ = file.Close() // Only Sync promises anything.
	}
}

// LockContent takes the flock of a directory of content. Those who make blocks present share it.
// The removal of a layer and the marking of a failure each have it alone.
func LockContent(dir string, how int) (unlock func(), err error) {
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	for {
		err = unix.Flock(int(file.Fd()), how)
		if err != unix.EINTR {
			break
		}
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return func() {
		// A child that is being started may hold a copy of the descriptor for a moment.
		_ = unix.Flock(int(file.Fd()), unix.LOCK_UN)
		_ = file.Close()
	}, nil
}

// IsRemoved reports whether the layer's map has gone. A new map of the same layer needs a new filler.
func (f *Filler) IsRemoved() bool {
	var stat unix.Stat_t
	err := unix.Fstat(int(f.mapFile.Fd()), &stat)
	return err != nil || stat.Nlink == 0
}

// whileMapped keeps the layer's blocks from being given to other content while work runs.
func (f *Filler) whileMapped(how int, work func() error) error {
	unlock, err := LockContent(f.dir, how)
	if err != nil {
		return err
	}
	defer unlock()
	if f.IsRemoved() {
		return fmt.Errorf("the layer %s: %w", f.Name, fs.ErrNotExist)
	}
	return work()
}

func (f *Filler) eachAbsent(offset, length int64, visit func(part Run, states []State) error) error {
	if offset%BlockSize != 0 || length%BlockSize != 0 {
		return fmt.Errorf("%d bytes at %d are not whole blocks", length, offset)
	}
	return f.EachRun(offset, length, func(run Run) error { return f.states.EachAbsent(run, visit) })
}

// Missing returns how many bytes of a range are absent.
func (f *Filler) Missing(offset, length int64) (bytes int64, err error) {
	err = f.eachAbsent(offset, length, func(part Run, _ []State) error {
		bytes += part.Length
		return nil
	})
	return bytes, err
}

// Fill stores checked data, and leaves alone the blocks that are present.
func (f *Filler) Fill(offset int64, data []byte) error {
	return f.whileMapped(unix.LOCK_SH, func() error {
		return f.eachAbsent(offset, int64(len(data)), func(part Run, _ []State) error {
			if _, err := f.data.WriteAt(data[part.Offset-offset:][:part.Length], part.Address); err != nil {
				return err
			}
			return f.markWritten(part)
		})
	})
}

// FillZeros is Fill for a range that has only zeros. The range stays a hole.
func (f *Filler) FillZeros(offset, length int64) error {
	return f.whileMapped(unix.LOCK_SH, func() error {
		return f.eachAbsent(offset, length, func(part Run, _ []State) error { return f.markWritten(part) })
	})
}

func (f *Filler) markWritten(run Run) error {
	if err := f.states.Set(run.Address, run.Length, Written); err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.unsynced = append(f.unsynced, run)
	return nil
}

// MarkFailed gives an error to the readers that wait for a range now. Later readers ask again.
// It shuts out other fillers, since a block that one of them has just made present must stay so.
func (f *Filler) MarkFailed(offset, length int64) error {
	return f.whileMapped(unix.LOCK_EX, func() error {
		return f.eachAbsent(offset, length, func(part Run, states []State) error {
			for i, state := range states {
				states[i] = nextFailure(state)
			}
			_, err := f.states.File.WriteAt(states, part.Address/BlockSize)
			return err
		})
	})
}

// Sync makes all that has been filled so far survive a restart of the host.
func (f *Filler) Sync() error {
	f.mu.Lock()
	runs := f.unsynced
	f.unsynced = nil
	f.mu.Unlock()
	if len(runs) == 0 {
		return nil
	}
	if err := f.data.Sync(); err != nil {
		return err
	}
	return f.whileMapped(unix.LOCK_SH, func() error {
		for _, run := range runs {
			if err := f.states.Set(run.Address, run.Length, Synced); err != nil {
				return err
			}
		}
		return nil
	})
}
