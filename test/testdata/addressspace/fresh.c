// Fresh memory is zero, whatever other processes have just written and freed.
#include "common.h"

enum kind { PRIVATE, SHARED, HEAP, SEGMENT, MEMFD_FILE, TMPFS_FILE, DISK_FILE, IMAGE, KINDS };

static char bss[300 << 10];

// Memory that has been checked is dirtied for whoever gets it next.
static void check_and_dirty(const char *what, char *start, size_t size) {
  if (sabotage) {
    start[size - 1] = (char)FOREIGN;
  }
  expect_bytes(what, start, size, 0);
  memset(start, FOREIGN, size);
  __asm__ volatile("" : : "r"(start) : "memory");
}

static void check_anonymous(int flags, size_t size) {
  if (random_below(4) == 0) {
    flags |= MAP_POPULATE;
  }
  char *start = map(NULL, size, READ_WRITE, flags, -1);
  // A first write and a first read take different paths to a page.
  if (random_below(2)) {
    try_write(start, 0);
  }
  check_and_dirty("anonymous memory", start, size);
  MUST(munmap(start, size));
}

static void check_heap(size_t size) {
  char *end = sbrk(0);
  char *start = (char *)(((uintptr_t)end + page_size - 1) & -page_size);
  MUST(brk(start + size));
  check_and_dirty("the heap", start, size);
  MUST(brk(end));
}

static void check_segment(size_t size) {
  char *start = attach_segment(NULL, size);
  check_and_dirty("a System V segment", start, size);
  MUST(shmdt(start));
}

static void expect_zeros_in_file(const char *what, int fd, size_t from, size_t to) {
  char block[32 << 10];
  while (from < to) {
    size_t left = to - from;
    ssize_t got = pread(fd, block, left < sizeof block ? left : sizeof block, from);
    CHECK(got > 0, "%s: pread returned %zd: %m", what, got);
    expect_bytes(what, block, got, 0);
    from += got;
  }
}

static void check_file(enum file_kind kind, size_t size) {
  int fd = create_file(kind, 0);
  char *start = map(NULL, size, READ_WRITE, MAP_SHARED, fd);

  size_t last = size - 1 - random_below(page_size);
  MUST(pwrite(fd, "x", 1, last));
  expect_zeros_in_file("a hole", fd, 0, last);
  expect_bytes("a mapped hole", start, last, 0);
  expect_bytes("the last page beyond a file's end", start + last + 1, size - last - 1, 0);

  fill_file(fd, size, FOREIGN);
  size_t kept = random_below(size);
  MUST(ftruncate(fd, kept));
  MUST(ftruncate(fd, size));
  expect_zeros_in_file("a file that shrank and grew", fd, kept, size);
  check_and_dirty("a mapped file that shrank and grew", start + kept, size - kept);

  MUST(ftruncate(fd, 0));
  MUST(fallocate(fd, 0, 0, size));
  check_and_dirty("an allocated file", start, size);
  MUST(munmap(start, size));
  MUST(close(fd));
}

// The program's start has used the top of the stack, so the check leaves that part out.
void check_fresh_image(void) {
  char stack[512 << 10];
  char *bottom = stack;
  __asm__ volatile("" : "+r"(bottom) : : "memory");
  check_and_dirty("the stack", bottom + (64 << 10), 384 << 10);
  check_and_dirty("the bss", bss, sizeof bss);
  check_heap(random_size());
}

static void check_image(void) {
  pid_t child = fork_child();
  if (child == 0) {
    memset(bss, FOREIGN, sizeof bss);
    exec_self("--fresh", "");
  }
  await_success(child);
}

static void check_kind(enum kind kind, size_t size) {
  switch (kind) {
  case PRIVATE:
    check_anonymous(MAP_PRIVATE, size);
    break;
  case SHARED:
    check_anonymous(MAP_SHARED, size);
    break;
  case HEAP:
    check_heap(size);
    break;
  case SEGMENT:
    check_segment(size);
    break;
  case MEMFD_FILE:
    check_file(MEMFD, size);
    break;
  case TMPFS_FILE:
    check_file(TMPFS, size);
    break;
  case DISK_FILE:
    check_file(DISK, size);
    break;
  default:
    check_image();
  }
}

// The child frees some dirty memory by its calls, and the rest by its exit.
static void dirty_in_child(enum kind kind, size_t size) {
  pid_t child = fork_child();
  if (child == 0) {
    map_filled(size, MAP_PRIVATE, FOREIGN);
    check_kind(kind, size);
    _exit(0);
  }
  await_success(child);
}

static void check_at_once(int kind) {
  size_t size = random_size();
  dirty_in_child(kind, size);
  check_kind(kind, size);
  check_kind(kind, random_size());
}

// A kernel may keep freed pages for a while before it releases them. It must not release those that it has reused meanwhile.
static void check_after_pause(int unused) {
  (void)unused;
  size_t size = random_size();
  int value = random_byte();
  dirty_in_child(PRIVATE, size);
  dirty_in_child(DISK_FILE, size);
  char *private = map_filled(size, MAP_PRIVATE, value);
  char *shared = map_filled(size, MAP_SHARED, value);
  int fd = create_file(DISK, size);
  fill_file(fd, size, value);
  char *file = map(NULL, size, PROT_READ, MAP_SHARED, fd);
  MUST(close(fd));
  dirty_in_child(random_below(KINDS), size);

  usleep(150000 + random_below(250000));
  for (enum kind kind = 0; kind < KINDS; kind++) {
    check_kind(kind, size);
  }
  char *reused[] = {private, shared, file};
  for (size_t i = 0; i < COUNT(reused); i++) {
    expect_bytes("reused memory", reused[i], size, value);
    MUST(munmap(reused[i], size));
  }
}

const struct test_case fresh_cases[] = {
    {"fresh-private", check_at_once, PRIVATE},
    {"fresh-shared", check_at_once, SHARED},
    {"fresh-brk", check_at_once, HEAP},
    {"fresh-sysv", check_at_once, SEGMENT},
    {"fresh-memfd", check_at_once, MEMFD_FILE},
    {"fresh-tmpfs", check_at_once, TMPFS_FILE},
    {"fresh-disk", check_at_once, DISK_FILE},
    {"fresh-stack-and-bss", check_at_once, IMAGE},
    {"delayed-fresh", check_after_pause, 0},
    {0},
};
