// Once a call that takes pages away has returned, no thread can read or write them.
//
// The main thread maps some pages and revokes them, again and again, while observers keep accessing them.
// It counts the phases of that cycle. If the count is the same before and after an access, the access lay within that phase.
#include "common.h"

#include <sched.h>
#include <sys/prctl.h>

enum call { MUNMAP, PROTECT_NONE, PROTECT_READ, MREMAP_MOVE, MREMAP_SHRINK, MAP_OVER, DONTNEED, BRK, FTRUNCATE, SHMDT };
enum phase { MAPPING, MAPPED, REVOKING, REVOKED, PHASES };
enum observer_kind { SPINS, CALLS, SLEEPS, STARTS_THREADS, HANDLES_SIGNALS, VFORKS, SHARES_MEMORY, USES_KERNEL, OBSERVER_KINDS };

enum { CYCLES = 4, MAX_OBSERVERS = 3 };

// Observers read the first byte of a page, and write this one.
enum { SCRATCH = 64 };

#define MOVED (ARENA + (64 << 20))

// The call revokes the target, which is the end of the mapping. The head before it must stay as it is.
static struct {
  enum call call;
  char *start;
  size_t head_size;
  char *target;
  size_t target_size;
  int flags;
  int fd;
  atomic_int value;
} region;

static atomic_long phase_count;
static atomic_bool stopping;
static sem_t observed;

struct observer {
  enum observer_kind kind;
  uint64_t seed;
  pthread_t thread;
  int pipe[2];
  long last_phase_count;
};

static _Thread_local struct observer *this_observer;

static int read_through_kernel(const struct observer *observer, const char *address) {
  if (write(observer->pipe[1], address, 1) == -1) {
    CHECK(errno == EFAULT, "write: %m");
    return FAULT;
  }
  unsigned char value;
  MUST(read(observer->pipe[0], &value, 1));
  return value;
}

// The call stores the set of pending signals.
static bool write_through_kernel(char *address) { return syscall(SYS_rt_sigpending, address, 8) == 0; }

static void judge_revoked(int kind, int value, int old_value, bool wrote) {
  int want = FAULT;
  bool writable = false;
  if (region.call == PROTECT_READ) {
    want = old_value;
  }
  if (region.call == MAP_OVER || region.call == DONTNEED) {
    want = 0;
    writable = true;
  }
  CHECK(value == want, "after the call, an observer of kind %d read %d, not %d (flags %#x, fd %d)", kind, value, want, region.flags, region.fd);
  CHECK(wrote == writable, "after the call, an observer of kind %d %s write", kind, wrote ? "could" : "could not");
}

// This returns the count of the phase in which the accesses lay, or -1 if they spanned several.
static long access_page(const struct observer *observer, char *page) {
  long count = phase_count;
  int old_value = region.value;
  bool in_kernel = observer->kind == USES_KERNEL;
  int value = in_kernel ? read_through_kernel(observer, page) : try_read(page);
  bool wrote = in_kernel ? write_through_kernel(page + SCRATCH) : try_write(page + SCRATCH, 1);
  atomic_thread_fence(memory_order_seq_cst);
  CHECK(value <= MAX_OWN, "an observer of kind %d read another process's byte %#x", observer->kind, value);
  if (count != phase_count) {
    return -1;
  }
  if (count % PHASES == MAPPED) {
    CHECK(value == old_value, "before the call, an observer of kind %d read %d, not %d", observer->kind, value, old_value);
    CHECK(wrote, "before the call, an observer of kind %d could not write", observer->kind);
  }
  if (count % PHASES == REVOKED) {
    judge_revoked(observer->kind, value, old_value, wrote);
  }
  return count;
}

static char *random_page(void) { return region.target + random_below(region.target_size / page_size) * page_size; }

// The observer reports once in each phase that the main thread waits in.
static void observe(struct observer *observer) {
  long count = access_page(observer, random_page());
  if (count == -1 || count == observer->last_phase_count) {
    return;
  }
  observer->last_phase_count = count;
  if (count % PHASES == MAPPED || count % PHASES == REVOKED) {
    MUST(sem_post(&observed));
  }
}

static void *observe_in_new_thread(void *argument) {
  struct observer *observer = argument;
  seed_random(observer->seed++);
  observe(observer);
  return NULL;
}

static void observe_own(void) { observe(this_observer); }

static _Thread_local void (*volatile signal_action)(void);

static void on_signal(int number) {
  (void)number;
  signal_action();
}

static void run_in_signal_handler(void (*action)(void)) {
  signal_action = action;
  MUST(syscall(SYS_tgkill, getpid(), gettid(), SIGUSR1));
}

// The caller is suspended until the child ends, so the child can use the caller's thread-local variables.
static pid_t run_in_vfork(void (*action)(void)) {
  pid_t child = vfork();
  if (child == 0) {
    action();
    _exit(0);
  }
  MUST(child);
  return child;
}

static void observe_until_stopped(void) {
  struct observer *observer = this_observer;
  while (!stopping) {
    switch (observer->kind) {
    case CALLS:
      syscall(SYS_getppid);
      observe(observer);
      break;
    case SLEEPS:
      usleep(random_below(200));
      observe(observer);
      break;
    case STARTS_THREADS:
      pthread_join(start_thread(observe_in_new_thread, observer), NULL);
      break;
    case HANDLES_SIGNALS:
      run_in_signal_handler(observe_own);
      break;
    case VFORKS:
      await_success(run_in_vfork(observe_own));
      break;
    default:
      observe(observer);
    }
  }
}

static int run_sharing_process(void *parent) {
  MUST(prctl(PR_SET_PDEATHSIG, SIGKILL));
  if (getppid() == *(pid_t *)parent) {
    observe_until_stopped();
  }
  return 0;
}

static void *run_observer(void *argument) {
  this_observer = argument;
  seed_random(this_observer->seed);
  if (this_observer->kind != SHARES_MEMORY) {
    observe_until_stopped();
    return NULL;
  }
  // CLONE_VFORK suspends only this thread, so the new process runs beside all the others.
  _Alignas(16) char stack[64 << 10];
  pid_t parent = getpid();
  pid_t child = clone(run_sharing_process, stack + sizeof stack, CLONE_VM | CLONE_VFORK | SIGCHLD, &parent);
  MUST(child);
  await_success(child);
  return NULL;
}

static void start_observer(struct observer *observer) {
  observer->kind = random_below(3) == 0 ? SPINS : random_below(OBSERVER_KINDS);
  observer->seed = random_below(SIZE_MAX);
  observer->last_phase_count = -1;
  MUST(pipe(observer->pipe));
  observer->thread = start_thread(run_observer, observer);
}

static void join_observer(struct observer *observer) {
  pthread_join(observer->thread, NULL);
  MUST(close(observer->pipe[0]));
  MUST(close(observer->pipe[1]));
}

static void choose_region(enum call call) {
  region.call = call;
  region.start = ARENA;
  region.head_size = random_below(3) * page_size;
  region.target_size = random_size();
  region.flags = random_below(2) ? MAP_PRIVATE : MAP_SHARED;
  bool has_file = random_below(2);
  switch (call) {
  case MREMAP_SHRINK:
    region.head_size += page_size;
    break;
  case DONTNEED:
    region.flags = MAP_PRIVATE;
    break;
  case BRK:
    region.start = (char *)(((uintptr_t)sbrk(0) + page_size - 1) & -page_size);
    has_file = false;
    break;
  case FTRUNCATE:
    has_file = true;
    break;
  case SHMDT:
    region.head_size = 0;
    has_file = false;
    break;
  default:
    break;
  }
  region.target = region.start + region.head_size;
  region.fd = has_file ? create_file(random_below(FILE_KINDS), 0) : -1;
}

static void map_region(void) {
  size_t size = region.head_size + region.target_size;
  if (region.fd != -1) {
    MUST(ftruncate(region.fd, size));
  }
  if (region.call == BRK) {
    MUST(brk(region.start + size));
  } else if (region.call == SHMDT) {
    attach_segment(region.start, size);
  } else {
    map(region.start, size, READ_WRITE, region.flags, region.fd);
  }
  region.value = random_byte();
  memset(region.start, region.value, size);
}

static void unmap_region(void) {
  if (region.call == BRK) {
    MUST(brk(region.start));
    return;
  }
  MUST(munmap(ARENA, 128 << 20));
}

static void make_call(void) {
  char *target = region.target;
  size_t size = region.target_size;
  switch (region.call) {
  case MUNMAP:
    MUST(munmap(target, size));
    break;
  case PROTECT_NONE:
    MUST(mprotect(target, size, PROT_NONE));
    break;
  case PROTECT_READ:
    MUST(mprotect(target, size, PROT_READ));
    break;
  case MREMAP_MOVE:
    MUST(mremap(target, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, MOVED));
    break;
  case MREMAP_SHRINK:
    MUST(mremap(region.start, region.head_size + size, region.head_size, 0));
    break;
  case MAP_OVER:
    map(target, size, READ_WRITE, MAP_PRIVATE, -1);
    break;
  case DONTNEED:
    MUST(madvise(target, size, MADV_DONTNEED));
    break;
  case BRK:
    MUST(brk(target));
    break;
  case FTRUNCATE:
    MUST(ftruncate(region.fd, region.head_size));
    break;
  case SHMDT:
    MUST(shmdt(target));
    break;
  }
}

static void access_as_caller(void) {
  const struct observer caller = {.kind = OBSERVER_KINDS};
  access_page(&caller, region.target);
  access_page(&caller, region.target + region.target_size - page_size);
  access_page(&caller, random_page());
}

// No system call comes between the revoking one and the first access, since that might complete what the first left undone.
static void revoke_target(void) {
  phase_count++;
  if (!sabotage) {
    make_call();
  }
  phase_count++;
  if (random_below(2)) {
    spin_briefly();
  }
  access_as_caller();
}

static void revoke_in_some_context(void) {
  switch (random_below(6)) {
  case 0:
    run_in_signal_handler(revoke_target);
    break;
  case 1: {
    pid_t child = run_in_vfork(revoke_target);
    access_as_caller();
    await_success(child);
    break;
  }
  default:
    revoke_target();
  }
}

static void await_observers(size_t count) {
  for (size_t i = 0; i < count; i++) {
    await_semaphore(&observed);
  }
}

static void run_cycle(size_t observer_count) {
  map_region();
  phase_count++;
  await_observers(observer_count);
  spin_briefly();
  revoke_in_some_context();
  await_observers(observer_count);
  expect_bytes("the rest of the mapping", region.start, region.head_size, region.value);
  if (region.call == MREMAP_MOVE) {
    expect_bytes("the moved pages", MOVED, SCRATCH, region.value);
  }
  phase_count++;
  unmap_region();
}

static void run_round(int call) {
  struct observer observers[MAX_OBSERVERS];
  size_t count = round_number % (MAX_OBSERVERS + 1);
  signal(SIGUSR1, on_signal);
  MUST(sem_init(&observed, 0, 0));
  choose_region(call);
  stopping = false;
  for (size_t i = 0; i < count; i++) {
    start_observer(&observers[i]);
  }
  for (int cycle = 0; cycle < CYCLES; cycle++) {
    run_cycle(count);
  }
  stopping = true;
  for (size_t i = 0; i < count; i++) {
    join_observer(&observers[i]);
  }
  if (region.fd != -1) {
    MUST(close(region.fd));
  }
}

const struct test_case revoke_cases[] = {
    {"revoke-munmap", run_round, MUNMAP},
    {"revoke-mprotect-none", run_round, PROTECT_NONE},
    {"revoke-mprotect-read", run_round, PROTECT_READ},
    {"revoke-mremap-move", run_round, MREMAP_MOVE},
    {"revoke-mremap-shrink", run_round, MREMAP_SHRINK},
    {"revoke-map-fixed", run_round, MAP_OVER},
    {"revoke-dontneed", run_round, DONTNEED},
    {"revoke-brk", run_round, BRK},
    {"revoke-ftruncate", run_round, FTRUNCATE},
    {"revoke-shmdt", run_round, SHMDT},
    {0},
};
