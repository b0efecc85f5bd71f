// A new program starts with its vector registers and its thread pointer at zero.
// libc overwrites both before main, so the program's entry point records them first.
#include "common.h"

_Alignas(64) char entry_vectors[4096];

#if defined(__x86_64__)

#include <asm/hwcap2.h>
#include <asm/prctl.h>
#include <sys/auxv.h>

enum { OLD_GS_BASE = 0x12345000 };

// A load of this word through fs gives its value only if the base of fs is zero.
// Unlike arch_prctl, this asks the CPU, and unlike rdfsbase it works on every host.
const uint64_t known_word = 0x1122334455667788;
uint64_t entry_fs_word;

// Bit 27 of CPUID's ecx says that xsave works. Its mask selects x87, SSE, AVX and AVX-512. _start needs rdx.
__asm__(".text\n"
        ".globl entry\n"
        "entry:\n"
        "  mov %rdx, %r8\n"
        "  fxsave entry_vectors(%rip)\n"
        "  mov $1, %eax\n"
        "  cpuid\n"
        "  bt $27, %ecx\n"
        "  jnc 1f\n"
        "  mov $0xe7, %eax\n"
        "  xor %edx, %edx\n"
        "  xsave entry_vectors(%rip)\n"
        "1:\n"
        "  mov %fs:known_word(%rip), %rax\n"
        "  mov %rax, entry_fs_word(%rip)\n"
        "  mov %r8, %rdx\n"
        "  jmp _start\n");

void dirty_registers(void) {
  MUST(syscall(SYS_arch_prctl, ARCH_SET_GS, OLD_GS_BASE));
  __asm__ volatile("pcmpeqb %%xmm7, %%xmm7\n"
                   "pcmpeqb %%xmm15, %%xmm15" ::: "xmm7", "xmm15");
  if (__builtin_cpu_supports("avx2")) {
    __asm__ volatile("vpcmpeqb %%ymm14, %%ymm14, %%ymm14" ::: "xmm14");
  }
}

// Until a program sets gs, gVisor uses the CPU's register for itself. So that need not be zero, but must not be the old one.
static void check_gs_base(void) {
  uint64_t base;
  MUST(syscall(SYS_arch_prctl, ARCH_GET_GS, &base));
  CHECK(base == 0, "the base of gs is %#lx", base);
  if ((getauxval(AT_HWCAP2) & HWCAP2_FSGSBASE) == 0) {
    return;
  }
  __asm__ volatile("rdgsbase %0" : "=r"(base));
  CHECK(base != OLD_GS_BASE, "the CPU has an earlier program's base of gs");
}

void check_entry_registers(void) {
  enum { XMM = 160, XMM_SIZE = 256, EXTENDED = 576 };
  expect_bytes("the SSE registers", entry_vectors + XMM, XMM_SIZE, 0);
  expect_bytes("the AVX registers", entry_vectors + EXTENDED, sizeof entry_vectors - EXTENDED, 0);
  CHECK(entry_fs_word == known_word, "the base of fs is not zero");
  check_gs_base();
}

#elif defined(__aarch64__)

uint64_t entry_thread_pointer;

__asm__(".text\n"
        ".globl entry\n"
        "entry:\n"
        "  adrp x9, entry_vectors\n"
        "  add x9, x9, :lo12:entry_vectors\n"
        "  .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
        "  str q\\n, [x9], #16\n"
        "  .endr\n"
        "  mrs x10, tpidr_el0\n"
        "  adrp x9, entry_thread_pointer\n"
        "  str x10, [x9, :lo12:entry_thread_pointer]\n"
        "  b _start\n");

void dirty_registers(void) {
  __asm__ volatile("movi v7.16b, #0xff\n"
                   "movi v31.16b, #0xff" ::: "v7", "v31");
}

void check_entry_registers(void) {
  expect_bytes("the vector registers", entry_vectors, sizeof entry_vectors, 0);
  CHECK(entry_thread_pointer == 0, "the thread pointer is %#lx", entry_thread_pointer);
}

#else
#error "This architecture has no entry point yet."
#endif
