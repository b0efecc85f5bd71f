// A new program, or a new process, finds nothing of the address spaces that came before it.
#include "common.h"

// Earlier processes map these slots. They lie far apart, so that clearing only a part of an address space shows.
static char *const slots[] = {(char *)0x100000, ARENA, ARENA + (2 << 20), ARENA + (64L << 30), ARENA + (256L << 30)};

enum { SLOT_SIZE = 128 << 10, MARK_SIZE = 64 };

static void map_slot(char *slot) {
  int fd = random_below(2) ? create_file(random_below(FILE_KINDS), SLOT_SIZE) : -1;
  size_t size = random_below(2) ? page_size : SLOT_SIZE;
  map(slot, size, READ_WRITE, random_below(2) ? MAP_PRIVATE : MAP_SHARED, fd);
  memset(slot, FOREIGN, size);
  if (fd != -1) {
    MUST(close(fd));
  }
}

static void map_slots(void) {
  for (size_t i = 0; i < COUNT(slots); i++) {
    map_slot(slots[i]);
  }
}

static void expect_empty_slots(void) {
  if (sabotage) {
    map_slots();
  }
  for (size_t i = 0; i < COUNT(slots); i++) {
    expect_fault("an earlier mapping", slots[i]);
    expect_fault("an earlier mapping", slots[i] + SLOT_SIZE - 1);
  }
}

// The new program may have something of its own at an address that the kernel chose for the old one.
static void expect_gone(const char *address) {
  int marks = 0;
  while (marks < MARK_SIZE && try_read(address + marks) == FOREIGN) {
    marks++;
  }
  CHECK(marks < MARK_SIZE, "the old program's bytes are still at %p", address);
  if (try_read(address) == FAULT) {
    return;
  }
  void *page = (void *)((uintptr_t)address & -page_size);
  CHECK(msync(page, page_size, MS_ASYNC) == 0, "%p is readable, but is not mapped", address);
}

static void *spin_on_slots(void *started) {
  MUST(sem_post(started));
  dirty_registers();
  for (;;) {
    for (size_t i = 0; i < COUNT(slots); i++) {
      try_write(slots[i], FOREIGN);
    }
  }
  return NULL;
}

static void *remap_slots(void *started) {
  MUST(sem_post(started));
  for (;;) {
    char *slot = slots[random_below(COUNT(slots))];
    map(slot, SLOT_SIZE, READ_WRITE, MAP_PRIVATE | MAP_POPULATE, -1);
    try_write(slot, FOREIGN);
  }
  return NULL;
}

static void start_busy_threads(void) {
  static sem_t started;
  MUST(sem_init(&started, 0, 0));
  start_thread(spin_on_slots, &started);
  start_thread(remap_slots, &started);
  await_semaphore(&started);
  await_semaphore(&started);
  spin_briefly();
}

static void *exec_with_marks(void *execs_left) {
  char stack[MARK_SIZE];
  memset(stack, FOREIGN, sizeof stack);
  char *heap = memset(malloc(MARK_SIZE), FOREIGN, MARK_SIZE);
  char *mapped = map_filled(random_size(), MAP_PRIVATE, FOREIGN);
  char argument[100];
  snprintf(argument, sizeof argument, "%ld %p %p %p", (long)execs_left, stack, heap, mapped);
  exec_self("--after-exec", argument);
}

void check_image_after_exec(const char *argument) {
  expect_empty_slots();
  long execs_left;
  void *old[3];
  CHECK(sscanf(argument, "%ld %p %p %p", &execs_left, &old[0], &old[1], &old[2]) == 4, "bad argument %s", argument);
  for (size_t i = 0; i < COUNT(old); i++) {
    expect_gone(old[i]);
  }
  map_slots();
  if (execs_left > 0) {
    exec_with_marks((void *)(execs_left - 1));
  }
}

enum caller { ONLY_THREAD, MAIN_THREAD, OTHER_THREAD };

static void check_exec(int caller) {
  pid_t child = fork_child();
  if (child != 0) {
    await_success(child);
    return;
  }
  expect_empty_slots();
  map_slots();
  if (caller != ONLY_THREAD) {
    start_busy_threads();
  }
  void *execs_left = (void *)random_below(2);
  if (caller == OTHER_THREAD) {
    pthread_join(start_thread(exec_with_marks, execs_left), NULL);
  }
  exec_with_marks(execs_left);
}

// The child borrows this address space until its exec, which must leave the parent's memory alone.
static void check_vfork(int unused) {
  (void)unused;
  map_slots();
  pid_t child = vfork();
  if (child == 0) {
    exec_self("--after-exec", "0 0x1 0x1 0x1");
  }
  MUST(child);
  await_success(child);
  for (size_t i = 0; i < COUNT(slots); i++) {
    expect_bytes("the parent's memory", slots[i], page_size, FOREIGN);
    MUST(munmap(slots[i], SLOT_SIZE));
  }
}

enum ending { EXITS, EXITS_WITH_THREADS, IS_KILLED, EXECS, ENDINGS };

static void live_briefly(enum ending ending) {
  expect_empty_slots();
  map_slots();
  if (ending == EXECS) {
    exec_with_marks(0);
  }
  if (ending == EXITS_WITH_THREADS) {
    start_busy_threads();
  }
  dirty_registers();
  if (ending == IS_KILLED) {
    kill(getpid(), SIGKILL);
  }
  _exit(0);
}

// Two processes live at a time, so that one starts while another ends.
static void check_succession(int unused) {
  (void)unused;
  enum { PROCESSES = 6 };
  pid_t children[PROCESSES];
  enum ending endings[PROCESSES];
  for (int i = 0; i <= PROCESSES; i++) {
    if (i < PROCESSES) {
      endings[i] = random_below(ENDINGS);
      children[i] = fork_child();
      if (children[i] == 0) {
        live_briefly(endings[i]);
      }
    }
    if (i > 0) {
      int status = await_status(children[i - 1]);
      CHECK(status == (endings[i - 1] == IS_KILLED ? SIGKILL : 0), "a child ended with the wait status %#x", status);
    }
  }
}

const struct test_case exec_cases[] = {
    {"exec-alone", check_exec, ONLY_THREAD},
    {"exec-main-thread", check_exec, MAIN_THREAD},
    {"exec-other-thread", check_exec, OTHER_THREAD},
    {"exec-vfork", check_vfork, 0},
    {"exec-succession", check_succession, 0},
    {0},
};
