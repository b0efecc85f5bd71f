package calls

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// newShared makes a zero T in a memory file, whose size is sealed so that no guest can make the server's accesses fault.
func newShared[T any](name string, moreSeals int) (value *T, fd int, err error) {
	fd, err = unix.MemfdCreate(name, unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, -1, err
	}
	value, err = mapAndSeal[T](fd, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_SEAL|moreSeals)
	if err != nil {
		_ = unix.Close(fd) // Nothing was written.
		return nil, -1, err
	}
	return value, fd, nil
}

func mapAndSeal[T any](fd, seals int) (value *T, err error) {
	if err := unix.Ftruncate(fd, int64(unsafe.Sizeof(*value))); err != nil {
		return nil, err
	}
	value, err = mapShared[T](fd, unix.PROT_READ|unix.PROT_WRITE)
	if err != nil {
		return nil, err
	}
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, seals); err != nil {
		unmapShared(value)
		return nil, err
	}
	return value, nil
}

func mapShared[T any](fd, protection int) (value *T, err error) {
	address, err := unix.MmapPtr(fd, 0, nil, unsafe.Sizeof(*value), protection, unix.MAP_SHARED)
	if err != nil {
		return nil, err
	}
	return (*T)(address), nil
}

func unmapShared[T any](value *T) {
	_ = unix.MunmapPtr(unsafe.Pointer(value), unsafe.Sizeof(*value)) // It fails only for a bad address.
}
