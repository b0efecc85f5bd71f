package fetcher

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"ramet/internal/image/layerdata"
	"ramet/internal/storage/chunkstore"
	"ramet/internal/sys/errdefs"
)

// Cause says why a fetch has failed. The numbers are stored.
type Cause uint8

// The causes.
const (
	// Unreachable is a store that has failed or not answered for as long as the fetcher tries.
	Unreachable Cause = iota + 1
	// Missing and Damaged are faults of one object.
	Missing
	Damaged
	// NoSpace is a full disk, or a project at the end of its share.
	NoSpace
	// HostFailed is any other error of the node's own.
	HostFailed
)

// CauseNames has the name of each cause in the metrics.
var CauseNames = map[Cause]string{Unreachable: "unreachable", Missing: "missing", Damaged: "damaged", NoSpace: "no_space", HostFailed: "host_failed"}

// causeOf returns zero for nil.
func causeOf(err error) Cause {
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errUnreachable):
		return Unreachable
	case errors.Is(err, errMissing):
		return Missing
	case errors.Is(err, chunkstore.ErrDamaged):
		return Damaged
	case errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT):
		return NoSpace
	}
	return HostFailed
}

// Failure is a fetch that has given a reader an I/O error.
type Failure struct {
	At    time.Time
	Cause Cause
}

const whatFailed = "a part of the image could not be fetched"

// Err says what has happened, without the store's address or answer.
func (f Failure) Err() *errdefs.Error {
	switch f.Cause {
	case Unreachable:
		return errdefs.New(errdefs.ImageUnavailable, "%s, since the object store does not answer as it should; the server's log says why", whatFailed)
	case Missing:
		return errdefs.New(errdefs.ImageUnavailable, "%s, since the object store lacks it; the server's log names the object", whatFailed)
	case Damaged:
		return errdefs.New(errdefs.ImageUnavailable, "%s, since it is damaged in the object store; the server's log names the object", whatFailed)
	case NoSpace:
		return errdefs.New(errdefs.ImageUnavailable, "%s, since the host's disk has no room for it in the project's share", whatFailed)
	}
	return errdefs.New(errdefs.ImageUnavailable, "%s, since the host could not store it; the server's log says why", whatFailed)
}

// FailuresFile is in a project's directory of content. It has a fixed size and is overwritten in place, so it works on a full disk.
const FailuresFile = "failures"

// failureSlots is the content of FailuresFile, in little-endian order. It has the latest failure of each of some images.
type failureSlots [128]failureSlot

type failureSlot struct {
	UnixNano int64
	Cause    Cause
	Image    imageHash
}

type imageHash [23]byte

func hashOf(image string) imageHash {
	sum := sha256.Sum256([]byte(image))
	return imageHash(sum[:])
}

func failuresPath(imagesDir, name string) string {
	return filepath.Join(layerdata.ContentDir(imagesDir, name), FailuresFile)
}

// readSlots returns empty slots for a file that is missing or short.
func readSlots(path string) (slots failureSlots) {
	file, err := os.Open(path)
	if err != nil {
		return slots
	}
	defer file.Close()
	_ = binary.Read(file, binary.LittleEndian, &slots)
	return slots
}

// LastFailure returns the latest failure of a read of an image, or of any read in a project if it is given only that project's scope.
func LastFailure(imagesDir, image string) (_ Failure, found bool) {
	isScope := strings.HasSuffix(image, "-")
	hash := hashOf(image)
	var latest failureSlot
	for _, slot := range readSlots(failuresPath(imagesDir, image)) {
		if (isScope || slot.Image == hash) && slot.UnixNano > latest.UnixNano {
			latest = slot
		}
	}
	if latest.Cause == 0 {
		return Failure{}, false
	}
	return Failure{At: time.Unix(0, latest.UnixNano), Cause: latest.Cause}, true
}

// failureLog writes one project's FailuresFile.
type failureLog struct {
	path string
	mu   sync.Mutex
}

// allocate takes the file's space while the disk still has some.
func (l *failureLog) allocate() error { return l.update(func(*failureSlots) {}) }

// add overwrites the image's slot, or else the oldest.
func (l *failureLog) add(image string, failure Failure) error {
	hash := hashOf(image)
	return l.update(func(slots *failureSlots) {
		chosen := 0
		for i, slot := range slots {
			if slot.Image == hash {
				chosen = i
				break
			}
			if slot.UnixNano < slots[chosen].UnixNano {
				chosen = i
			}
		}
		slots[chosen] = failureSlot{UnixNano: failure.At.UnixNano(), Cause: failure.Cause, Image: hash}
	})
}

func (l *failureLog) update(change func(*failureSlots)) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	slots := readSlots(l.path)
	change(&slots)
	file, err := os.OpenFile(l.path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	err = binary.Write(file, binary.LittleEndian, &slots)
	return errors.Join(err, file.Close())
}
