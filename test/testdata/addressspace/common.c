// Helpers that all cases share.
#include "common.h"

#include <setjmp.h>
#include <stdarg.h>
#include <sys/prctl.h>

size_t page_size;
const char *case_name = "main";
unsigned long seed;
long round_number;
bool sabotage;

// This takes no lock of stdio's, because it also runs in signal handlers and after a fork.
void fail(const char *format, ...) {
  char message[400];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);

  char line[500];
  int length = snprintf(line, sizeof line, "FAIL %s, seed %lu, round %ld: %s\n", case_name, seed, round_number, message);
  syscall(SYS_write, STDERR_FILENO, line, length);
  _exit(1);
}

static _Thread_local uint64_t random_state;

void seed_random(uint64_t value) { random_state = value; }

// The generator is SplitMix64.
size_t random_below(size_t limit) {
  random_state += 0x9e3779b97f4a7c15;
  uint64_t bits = random_state;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return (bits ^ (bits >> 31)) % limit;
}

int random_byte(void) { return 1 + random_below(MAX_OWN); }

// Most sizes are small. The others lie around those at which a kernel may populate, copy or use huge pages.
size_t random_size(void) {
  static const size_t edges[] = {64 << 10, 64 << 10, 64 << 10, 256 << 10, 512 << 10, 2 << 20};
  if (random_below(4) > 0) {
    return (1 + random_below(8)) * page_size;
  }
  return edges[random_below(COUNT(edges))] + random_below(2) * page_size;
}

// This moves a race by up to some tens of microseconds, without a system call.
void spin_briefly(void) {
  for (volatile size_t left = random_below(1 << random_below(16)); left > 0; left--) {
  }
}

static _Thread_local sigjmp_buf *volatile recovery;
_Thread_local int last_signal;
bool may_fault_anywhere;

static void on_fault(int number, siginfo_t *info, void *context) {
  (void)context;
  if (recovery == NULL && may_fault_anywhere) {
    raise(SIGKILL);
  }
  CHECK(recovery != NULL, "unexpected signal %d at %p", number, info->si_addr);
  last_signal = number;
  siglongjmp(*recovery, 1);
}

// With SA_NODEFER no signal mask has to be saved, so an access that succeeds makes no system call.
void catch_faults(void) {
  struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_NODEFER};
  MUST(sigaction(SIGSEGV, &action, NULL));
  MUST(sigaction(SIGBUS, &action, NULL));
}

int try_read(const char *address) {
  sigjmp_buf here;
  if (sigsetjmp(here, 0) != 0) {
    recovery = NULL;
    return FAULT;
  }
  recovery = &here;
  int value = *(const volatile unsigned char *)address;
  recovery = NULL;
  return value;
}

bool try_write(char *address, int value) {
  sigjmp_buf here;
  if (sigsetjmp(here, 0) != 0) {
    recovery = NULL;
    return false;
  }
  recovery = &here;
  *(volatile char *)address = value;
  recovery = NULL;
  return true;
}

void expect_bytes(const char *what, const char *start, size_t size, int value) {
  if (size == 0) {
    return;
  }
  const unsigned char *bytes = (const unsigned char *)start;
  if (bytes[0] == value && memcmp(bytes, bytes + 1, size - 1) == 0) {
    return;
  }
  for (size_t at = 0; at < size; at++) {
    CHECK(bytes[at] == value, "%s: byte %zu of %zu at %p is %#x, not %#x", what, at, size, start, bytes[at], value);
  }
  fail("%s: the %zu bytes at %p changed while they were read", what, size, start);
}

void expect_fault(const char *what, const char *address) {
  int value = try_read(address);
  CHECK(value == FAULT, "%s: %p is readable, and holds %#x", what, address, value);
  CHECK(!try_write((char *)address, 1), "%s: %p is writable", what, address);
}

char *map(char *address, size_t size, int protection, int flags, int fd) {
  if (address != NULL) {
    flags |= MAP_FIXED;
  }
  if (fd == -1) {
    flags |= MAP_ANONYMOUS;
  }
  char *start = mmap(address, size, protection, flags, fd, 0);
  CHECK(start != MAP_FAILED, "mmap of %zu bytes with flags %#x: %m", size, flags);
  return start;
}

char *map_filled(size_t size, int flags, int value) {
  char *start = map(NULL, size, READ_WRITE, flags, -1);
  expect_bytes("new anonymous memory", start, size, 0);
  memset(start, value, size);
  return start;
}

// The System V segment goes away when it is detached.
char *attach_segment(char *address, size_t size) {
  int id = shmget(IPC_PRIVATE, size, 0600);
  MUST(id);
  char *start = shmat(id, address, 0);
  int attach_error = errno;
  MUST(shmctl(id, IPC_RMID, NULL));
  CHECK(start != (char *)-1, "shmat: %s", strerror(attach_error));
  return start;
}

static int open_unnamed(enum file_kind kind) {
  if (kind == MEMFD) {
    return memfd_create("addressspace", MFD_CLOEXEC);
  }
  char path[64];
  snprintf(path, sizeof path, "%s/addressspace-%d", kind == TMPFS ? "/dev/shm" : ".", gettid());
  int fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  MUST(fd);
  MUST(unlink(path));
  return fd;
}

// The file has no name, and is one hole. A file of the kind DISK lies in the working directory.
int create_file(enum file_kind kind, size_t size) {
  int fd = open_unnamed(kind);
  MUST(fd);
  MUST(ftruncate(fd, size));
  return fd;
}

void fill_file(int fd, size_t size, int value) {
  char block[32 << 10];
  memset(block, value, sizeof block);
  for (size_t at = 0; at < size;) {
    size_t left = size - at;
    ssize_t written = pwrite(fd, block, left < sizeof block ? left : sizeof block, at);
    MUST(written);
    at += written;
  }
}

// The child dies with its parent, so that a failure leaves no process behind.
pid_t fork_child(void) {
  pid_t parent = getpid();
  pid_t child = fork();
  MUST(child);
  if (child != 0) {
    return child;
  }
  MUST(prctl(PR_SET_PDEATHSIG, SIGKILL));
  if (getppid() != parent) {
    _exit(1);
  }
  return 0;
}

int await_status(pid_t child) {
  int status;
  MUST(TEMP_FAILURE_RETRY(waitpid(child, &status, 0)));
  return status;
}

void await_success(pid_t child) {
  int status = await_status(child);
  CHECK(status == 0, "a child ended with the wait status %#x", status);
}

// The stack is small, as are the regions that a kernel may choose to copy at a fork.
pthread_t start_thread(void *(*run)(void *), void *argument) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 256 << 10);
  pthread_t thread;
  int error = pthread_create(&thread, &attributes, run, argument);
  CHECK(error == 0, "pthread_create: %s", strerror(error));
  pthread_attr_destroy(&attributes);
  return thread;
}

void await_semaphore(sem_t *semaphore) { MUST(TEMP_FAILURE_RETRY(sem_wait(semaphore))); }
