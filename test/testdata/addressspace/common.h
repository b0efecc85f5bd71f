// This program checks Linux's rules for address spaces, so it passes on a host as well as in a sandbox.
// main.c says how to build and run it.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define READ_WRITE (PROT_READ | PROT_WRITE)

// Neither the kernel nor libc maps anything near this address, so a hole here stays a hole.
#define ARENA ((char *)0x1000000000)

// A case fills its own memory with bytes from 1 to MAX_OWN. Other processes fill theirs with FOREIGN.
enum { MAX_OWN = 0x7f, FOREIGN = 0xee };

// FAULT is what a read returns if it gets a signal or EFAULT.
enum { FAULT = -1 };

struct test_case {
  const char *name;
  // The function runs one round, and gets the variant as its argument.
  void (*run)(int variant);
  int variant;
};

// Each list ends with an entry that has no name.
extern const struct test_case revoke_cases[], fresh_cases[], fork_cases[], exec_cases[], model_cases[], file_cases[], limit_cases[];

extern size_t page_size;
extern const char *case_name;
extern unsigned long seed;
extern long round_number;

// If this is set, cases leave out or spoil the step that they check, and so must fail.
extern bool sabotage;

_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

#define CHECK(condition, ...) ((condition) ? (void)0 : fail(__VA_ARGS__))
#define MUST(call) CHECK((long)(call) != -1, "%s:%d: %s: %m", __FILE__, __LINE__, #call)

// Each thread has its own random numbers.
void seed_random(uint64_t value);
size_t random_below(size_t limit);
int random_byte(void);
size_t random_size(void);
void spin_briefly(void);

void catch_faults(void);
int try_read(const char *address);
bool try_write(char *address, int value);
extern _Thread_local int last_signal;

// A fault outside try_read and try_write is a failure. If this is set, it only kills the process.
extern bool may_fault_anywhere;

void expect_bytes(const char *what, const char *start, size_t size, int value);
void expect_fault(const char *what, const char *address);

// An address of NULL lets the kernel choose, and a descriptor of -1 gives anonymous memory.
char *map(char *address, size_t size, int protection, int flags, int fd);
char *map_filled(size_t size, int flags, int value);
char *attach_segment(char *address, size_t size);

enum file_kind { MEMFD, TMPFS, DISK, FILE_KINDS };
int create_file(enum file_kind kind, size_t size);
void fill_file(int fd, size_t size, int value);

pid_t fork_child(void);
int await_status(pid_t child);
void await_success(pid_t child);
pthread_t start_thread(void *(*run)(void *), void *argument);
void await_semaphore(sem_t *semaphore);

// These run in a new image of the program, which exec_self starts.
_Noreturn void exec_self(const char *role, const char *argument);
void check_fresh_image(void);
void check_image_after_exec(const char *argument);

void start_neighbour(void);
void stop_neighbour(void);
void free_secret(void);

void dirty_registers(void);
void check_entry_registers(void);
