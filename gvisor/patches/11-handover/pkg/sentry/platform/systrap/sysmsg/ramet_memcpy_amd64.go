package sysmsg

import "bytes"

// The signal handler copies 2.4 KiB of registers for each signal, and its memcpy moves one byte at a time.
// The module has that handler only as machine code.
var (
	slowCopy = []byte{
		0x44, 0x0f, 0xb6, 0x04, 0x0e, // movzbl (%rsi,%rcx), %r8d
		0x44, 0x88, 0x04, 0x08, // mov %r8b, (%rax,%rcx)
		0x48, 0x83, 0xc1, 0x01, // add $1, %rcx
		0x48, 0x39, 0xca, // cmp %rcx, %rdx
		0x75, 0xee, // jne to the start
		0xc3, // ret
	}
	quickCopy = []byte{
		0x48, 0x89, 0xd1, // mov %rdx, %rcx
		0xf3, 0xa4, // rep movsb
		0x48, 0x29, 0xd6, // sub %rdx, %rsi
		0x48, 0x29, 0xd7, // sub %rdx, %rdi
		0xc3, // ret
	}
)

func init() {
	if bytes.Count(SighandlerBlob, slowCopy) != 1 {
		panic("the signal handler's memcpy has changed")
	}
	SighandlerBlob = bytes.Clone(SighandlerBlob)
	copy(SighandlerBlob[bytes.Index(SighandlerBlob, slowCopy):], quickCopy)
}
