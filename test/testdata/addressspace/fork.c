// After a fork, parent and child share only what was mapped as shared, whatever the parent's other threads were doing.
#include "common.h"

#include <linux/futex.h>

enum { REGIONS = 8, STATIC_SIZE = 20 << 10 };

struct region {
  const char *name;
  char *start;
  size_t size;
};

static _Alignas(8) char data[STATIC_SIZE] = {1};
static _Alignas(8) char bss[STATIC_SIZE];

static atomic_bool stopping;

// Parent and child take turns with these, which lie in shared memory.
static struct {
  sem_t parent;
  sem_t child;
} *turns;

static void *map_and_unmap(void *argument) {
  seed_random((uintptr_t)argument);
  while (!stopping) {
    size_t size = (1 + random_below(20)) * page_size;
    int value = random_byte();
    char *start = map_filled(size, MAP_PRIVATE, value);
    MUST(mprotect(start, size, PROT_READ));
    expect_bytes("a thread's own mapping", start, size, value);
    MUST(munmap(start, size));
  }
  return NULL;
}

static pthread_t mapper;

// A kernel may fork a single thread in another way, so every other round has no second one.
static bool is_threaded(void) { return round_number % 2 == 1; }

static void begin_round(void) {
  turns = (void *)map_filled(page_size, MAP_SHARED, 0);
  MUST(sem_init(&turns->parent, 1, 0));
  MUST(sem_init(&turns->child, 1, 0));
  stopping = false;
  if (is_threaded()) {
    mapper = start_thread(map_and_unmap, (void *)random_below(SIZE_MAX));
  }
}

static void end_round(void) {
  stopping = true;
  if (is_threaded()) {
    pthread_join(mapper, NULL);
  }
  MUST(munmap(turns, page_size));
}

// A child that has failed never gives up its turn, so the parent also looks whether it has ended.
static void await_turn(pid_t child) {
  for (;;) {
    siginfo_t ended = {0};
    MUST(waitid(P_PID, child, &ended, WEXITED | WNOHANG | WNOWAIT));
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += ended.si_pid == 0;
    if (sem_timedwait(&turns->parent, &deadline) == 0) {
      return;
    }
    CHECK(ended.si_pid == 0, "the child ended before its time");
  }
}

static struct region map_region(const char *name, int flags, bool has_file) {
  size_t size = random_size();
  int fd = has_file ? create_file(random_below(FILE_KINDS), size) : -1;
  char *start = map(NULL, size, READ_WRITE, flags, fd);
  if (has_file) {
    MUST(close(fd));
  }
  return (struct region){name, start, size};
}

static int private_flags(void) { return sabotage ? MAP_SHARED : MAP_PRIVATE; }

enum { HEAP = 3, FIRST_MAPPED = 4, READ_ONLY = 6, INACCESSIBLE = 7 };

static void create_regions(struct region *regions, char *stack) {
  regions[0] = (struct region){"the stack", stack, STATIC_SIZE};
  regions[1] = (struct region){"the data", data, STATIC_SIZE};
  regions[2] = (struct region){"the bss", bss, STATIC_SIZE};
  regions[HEAP] = (struct region){"the heap", malloc(STATIC_SIZE), STATIC_SIZE};
  regions[FIRST_MAPPED] = map_region("anonymous memory", private_flags(), false);
  regions[FIRST_MAPPED + 1] = map_region("a private mapping of a file", private_flags(), true);
  regions[READ_ONLY] = map_region("memory that was read-only", private_flags(), random_below(2));
  regions[INACCESSIBLE] = map_region("memory that was inaccessible", private_flags(), random_below(2));
}

static void free_regions(struct region *regions) {
  free(regions[HEAP].start);
  for (int i = FIRST_MAPPED; i < REGIONS; i++) {
    MUST(munmap(regions[i].start, regions[i].size));
  }
}

static void fill_regions(const struct region *regions, int count, int value) {
  for (int i = 0; i < count; i++) {
    memset(regions[i].start, value, regions[i].size);
  }
}

static void expect_regions(const struct region *regions, int count, int value) {
  for (int i = 0; i < count; i++) {
    expect_bytes(regions[i].name, regions[i].start, regions[i].size, value);
  }
}

static void protect(const struct region *region, int protection) { MUST(mprotect(region->start, region->size, protection)); }

static void lift_protections(const struct region *regions) {
  CHECK(!try_write(regions[READ_ONLY].start, 1), "read-only memory is writable after a fork");
  expect_fault("inaccessible memory after a fork", regions[INACCESSIBLE].start);
  protect(&regions[READ_ONLY], READ_WRITE);
  protect(&regions[INACCESSIBLE], READ_WRITE);
}

// The regions hold the value. The child forks again while some generations are left.
static void fork_and_diverge(const struct region *regions, int value, int generations) {
  bool child_writes_first = random_below(2);
  protect(&regions[READ_ONLY], PROT_READ);
  protect(&regions[INACCESSIBLE], PROT_NONE);
  pid_t child = fork_child();
  lift_protections(regions);
  if (child == 0) {
    if (!child_writes_first) {
      await_semaphore(&turns->child);
    }
    expect_regions(regions, REGIONS, value);
    fill_regions(regions, REGIONS, value + 1);
    MUST(sem_post(&turns->parent));
    await_semaphore(&turns->child);
    expect_regions(regions, REGIONS, value + 1);
    if (generations > 1) {
      fork_and_diverge(regions, value + 1, generations - 1);
    }
    _exit(0);
  }

  if (child_writes_first) {
    await_turn(child);
  }
  expect_regions(regions, REGIONS, value);
  fill_regions(regions, REGIONS, value + 10);
  MUST(sem_post(&turns->child));
  if (!child_writes_first) {
    await_turn(child);
    MUST(sem_post(&turns->child));
  }
  await_success(child);
  expect_regions(regions, REGIONS, value + 10);
}

static void check_private(int unused) {
  (void)unused;
  _Alignas(8) char stack[STATIC_SIZE];
  struct region regions[REGIONS];
  begin_round();
  create_regions(regions, stack);
  int value = 1 + random_below(100);
  fill_regions(regions, REGIONS, value);
  fork_and_diverge(regions, value, 1 + random_below(2));
  fork_and_diverge(regions, value + 10, 1);
  free_regions(regions);
  end_round();
}

// Each region has a counter at its start and one at its end.
enum { COUNTERS = 2 * REGIONS };
static atomic_long *counters[COUNTERS];

static void *count_in_order(void *started) {
  for (long count = 1; !stopping; count++) {
    for (int i = 0; i < COUNTERS; i++) {
      long last = atomic_exchange(counters[i], count);
      CHECK(last == count - 1, "a write was lost: counter %d is %ld, not %ld", i, last, count - 1);
    }
    if (count == 1) {
      MUST(sem_post(started));
    }
  }
  return NULL;
}

// The child has the memory of one moment: a prefix of the counters is ahead by one, and none of them moves.
static void check_counters_in_child(void) {
  long seen[COUNTERS];
  for (int i = 0; i < COUNTERS; i++) {
    seen[i] = *counters[i];
  }
  for (int i = 1; i < COUNTERS; i++) {
    bool in_order = seen[i] <= seen[i - 1] && seen[i] >= seen[0] - 1;
    CHECK(in_order, "the fork was not atomic: counter %d is %ld, the one before it %ld, and the first %ld", i, seen[i], seen[i - 1], seen[0]);
  }
  usleep(200);
  for (int i = 0; i < COUNTERS; i++) {
    CHECK(atomic_exchange(counters[i], -1) == seen[i], "counter %d moved in the child", i);
  }
}

static void check_with_writer(int unused) {
  (void)unused;
  _Alignas(8) char stack[STATIC_SIZE];
  struct region regions[REGIONS];
  begin_round();
  create_regions(regions, stack);
  fill_regions(regions, REGIONS, 0);
  for (int i = 0; i < REGIONS; i++) {
    counters[i] = (atomic_long *)regions[i].start;
    counters[REGIONS + i] = (atomic_long *)(regions[i].start + regions[i].size) - 1;
  }
  sem_t started;
  MUST(sem_init(&started, 0, 0));
  pthread_t writer = start_thread(count_in_order, &started);
  await_semaphore(&started);
  for (int i = 0; i < 3; i++) {
    pid_t child = fork_child();
    if (child == 0) {
      check_counters_in_child();
      _exit(0);
    }
    await_success(child);
  }
  end_round();
  pthread_join(writer, NULL);
  free_regions(regions);
}

static void check_shared(int unused) {
  (void)unused;
  int flags = sabotage ? MAP_PRIVATE : MAP_SHARED;
  struct region regions[3];
  begin_round();
  regions[0] = map_region("shared anonymous memory", flags, false);
  regions[1] = map_region("a shared mapping of a file", flags, true);
  regions[2] = (struct region){"a System V segment", attach_segment(NULL, page_size), page_size};
  int value = random_below(2);
  if (value != 0) {
    fill_regions(regions, COUNT(regions), value);
  }
  pid_t child = fork_child();
  if (child == 0) {
    expect_regions(regions, COUNT(regions), value);
    fill_regions(regions, COUNT(regions), 2);
    MUST(sem_post(&turns->parent));
    await_semaphore(&turns->child);
    expect_regions(regions, COUNT(regions), 3);
    _exit(0);
  }
  await_turn(child);
  expect_regions(regions, COUNT(regions), 2);
  fill_regions(regions, COUNT(regions), 3);
  MUST(sem_post(&turns->child));
  await_success(child);
  for (size_t i = 0; i < COUNT(regions); i++) {
    MUST(munmap(regions[i].start, regions[i].size));
  }
  end_round();
}

// The advice covers a mapping but for its first and last pages.
static void check_advice(int advice) {
  size_t size = random_size();
  size_t whole = size + 2 * page_size;
  int value = random_byte();
  begin_round();
  char *start = map_filled(whole, MAP_PRIVATE, value);
  char *advised = start + page_size;
  if (!sabotage) {
    MUST(madvise(advised, size, advice));
  }
  pid_t child = fork_child();
  if (child == 0) {
    if (advice == MADV_DONTFORK) {
      expect_fault("MADV_DONTFORK", advised);
      expect_fault("MADV_DONTFORK", advised + size - 1);
    } else {
      expect_bytes("MADV_WIPEONFORK", advised, size, 0);
      memset(advised, FOREIGN, size);
    }
    expect_bytes("the page before the advice", start, page_size, value);
    expect_bytes("the page after the advice", advised + size, page_size, value);
    _exit(0);
  }
  await_success(child);
  expect_bytes("the parent's memory", start, whole, value);
  MUST(munmap(start, whole));
  end_round();
}

// A write copies its page, and perhaps those around it. They must keep their own protections.
static void write_beside_read_only(char *start, size_t size, int value) {
  expect_bytes("a private mapping", start, 3 * size, value);
  memset(start + size, value + 1, size);
  CHECK(!try_write(start + size - 1, 1), "the read-only page before a written one is writable");
  CHECK(!try_write(start + 2 * size, 1), "the read-only page after a written one is writable");
}

static void check_protections(int unused) {
  (void)unused;
  size_t size = (1 + random_below(8)) * page_size;
  int value = 1 + random_below(100);
  int fd = create_file(random_below(FILE_KINDS), 0);
  fill_file(fd, 3 * size, value);
  begin_round();
  char *anonymous = map_filled(3 * size, MAP_PRIVATE, value);
  char *file = map(NULL, 3 * size, READ_WRITE, MAP_PRIVATE, fd);
  char *mappings[] = {anonymous, file};
  for (size_t i = 0; i < COUNT(mappings) && !sabotage; i++) {
    MUST(mprotect(mappings[i], size, PROT_READ));
    MUST(mprotect(mappings[i] + 2 * size, size, PROT_READ));
  }
  pid_t child = fork_child();
  if (child != 0) {
    await_success(child);
  }
  for (size_t i = 0; i < COUNT(mappings); i++) {
    write_beside_read_only(mappings[i], size, value);
    MUST(munmap(mappings[i], 3 * size));
  }
  if (child == 0) {
    _exit(0);
  }
  MUST(close(fd));
  end_round();
}

enum { MESSAGE_SIZE = 512 };

struct transfer {
  int pipe[2];
  char *buffer;
};

static void send_message(const struct transfer *transfer, int value) {
  char message[MESSAGE_SIZE];
  memset(message, value, sizeof message);
  MUST(write(transfer->pipe[1], message, sizeof message));
}

static void *receive_message(void *argument) {
  struct transfer *transfer = argument;
  CHECK(read(transfer->pipe[0], transfer->buffer, MESSAGE_SIZE) == MESSAGE_SIZE, "read: %m");
  return NULL;
}

// The kernel is the first to write to each buffer after the fork. In threaded rounds, the parent's read begins before the fork.
static void check_kernel_writes(int unused) {
  (void)unused;
  size_t size = random_size() + page_size;
  begin_round();
  char *start = map_filled(size, private_flags(), 1);
  struct transfer parents = {.buffer = start};
  struct transfer childs = {.buffer = start + size - MESSAGE_SIZE};
  MUST(pipe(parents.pipe));
  pthread_t reader = is_threaded() ? start_thread(receive_message, &parents) : 0;
  pid_t child = fork_child();
  if (child == 0) {
    MUST(pipe(childs.pipe));
    send_message(&childs, 3);
    receive_message(&childs);
    await_semaphore(&turns->child);
    expect_bytes("the child's buffer", childs.buffer, MESSAGE_SIZE, 3);
    expect_bytes("the child's copy of the parent's buffer", start, size - MESSAGE_SIZE, 1);
    _exit(0);
  }
  send_message(&parents, 2);
  if (is_threaded()) {
    pthread_join(reader, NULL);
  } else {
    receive_message(&parents);
  }
  MUST(sem_post(&turns->child));
  await_success(child);
  expect_bytes("the parent's buffer", start, MESSAGE_SIZE, 2);
  expect_bytes("the parent's copy of the child's buffer", start + MESSAGE_SIZE, size - MESSAGE_SIZE, 1);
  MUST(close(parents.pipe[0]));
  MUST(close(parents.pipe[1]));
  MUST(munmap(start, size));
  end_round();
}

// These calls lack FUTEX_PRIVATE_FLAG, so the kernel has to tell from the mapping who shares the word.
static void *wait_on_futex(void *argument) {
  atomic_int *word = argument;
  while (*word == 0) {
    syscall(SYS_futex, word, FUTEX_WAIT, 0, NULL);
  }
  return NULL;
}

// The kernel adds one to the second word, and wakes those who wait on the first.
static long add_and_wake(atomic_int *words) {
  long woken = syscall(SYS_futex, &words[0], FUTEX_WAKE_OP, 1, 0, &words[1], FUTEX_OP(FUTEX_OP_ADD, 1, FUTEX_OP_CMP_EQ, 0));
  MUST(woken);
  return woken;
}

static void check_futexes(int unused) {
  (void)unused;
  size_t size = random_size();
  begin_round();
  atomic_int *words = (atomic_int *)map_filled(size, private_flags(), 0);
  pthread_t waiter = start_thread(wait_on_futex, words);
  usleep(random_below(500));
  pid_t child = fork_child();
  if (child == 0) {
    CHECK(add_and_wake(words) == 0, "the child woke a thread of its parent");
    CHECK(words[1] == 1, "the child's word is %d, not 1", words[1]);
    _exit(0);
  }
  await_success(child);
  CHECK(words[1] == 0, "the child's futex call changed the parent's word");
  words[0] = 1;
  add_and_wake(words);
  pthread_join(waiter, NULL);
  CHECK(words[1] == 1, "the parent's word is %d, not 1", words[1]);
  MUST(munmap(words, size));
  end_round();
}

const struct test_case fork_cases[] = {
    {"fork-private", check_private, 0},
    {"fork-writer", check_with_writer, 0},
    {"fork-protections", check_protections, 0},
    {"fork-shared", check_shared, 0},
    {"fork-dontfork", check_advice, MADV_DONTFORK},
    {"fork-wipeonfork", check_advice, MADV_WIPEONFORK},
    {"fork-kernel-writes", check_kernel_writes, 0},
    {"fork-futex", check_futexes, 0},
    {0},
};
