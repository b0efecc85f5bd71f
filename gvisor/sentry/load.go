package main

import (
	"bytes"
	"math"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"

	"ramet/internal/backend/protocol"
)

// runnableOnHost counts the host's threads that run or wait for a CPU. If it cannot, the host seems busy.
func runnableOnHost() int {
	var line [128]byte
	// The call is raw, because Go's monitor thread would be woken to watch it.
	n, _, errno := unix.RawSyscall6(unix.SYS_PREAD64, protocol.LoadFD, uintptr(unsafe.Pointer(&line)), uintptr(len(line)), 0, 0, 0)
	if errno != 0 {
		return math.MaxInt32
	}
	// The line is like "0.20 0.18 0.12 1/80 11206", where 1 thread of 80 is runnable.
	before, _, _ := bytes.Cut(line[:n], []byte("/"))
	runnable, err := strconv.Atoi(string(before[bytes.LastIndexByte(before, ' ')+1:]))
	if err != nil {
		return math.MaxInt32
	}
	return runnable
}
