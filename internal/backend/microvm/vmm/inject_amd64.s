#include "textflag.h"

// stub runs in QEMU. It makes the mappings from BX up to R12, and stops at the first that fails.
TEXT ·stub(SB), NOSPLIT|NOFRAME, $0-0
next:
	MOVQ 0(BX), DI
	MOVQ 8(BX), SI
	MOVQ 16(BX), R8
	MOVQ 24(BX), R9
	MOVL $0x3, DX     // PROT_READ | PROT_WRITE
	MOVL $0x4012, R10 // MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE
	MOVL $9, AX       // mmap
	SYSCALL
	CMPQ AX, DI
	JNE  done
	ADDQ $32, BX
	CMPQ BX, R12
	JNE  next

done:
	BYTE $0xcc // a breakpoint
	RET

TEXT ·stubCode(SB), NOSPLIT, $0-8
	MOVQ $·stub(SB), AX
	MOVQ AX, ret+0(FP)
	RET

TEXT ·ticks(SB), NOSPLIT, $0-8
	RDTSC
	SHLQ $32, DX
	ORQ  DX, AX
	MOVQ AX, ret+0(FP)
	RET
