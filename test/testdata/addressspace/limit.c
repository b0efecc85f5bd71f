// At a limit, a program gets an error or a signal, and never wrong data.
// Each case stops at a bound of its own, so it does no harm on a host. It prints whether it met a limit before that.
#include "common.h"

// MAX_MAPPINGS is a little more than Linux's default for vm.max_map_count.
enum { MAX_BYTES = 256 << 20, MAX_MAPPINGS = 68000 };

static void report(const char *outcome) { dprintf(STDOUT_FILENO, "%s: %s\n", case_name, outcome); }

static int value_at(size_t index) { return 1 + index % MAX_OWN; }

static void fill_memory(void) {
  size_t size = 1 << (16 + random_below(5));
  size_t filled = 0;
  for (; filled < MAX_BYTES / size; filled++) {
    char *start = ARENA + filled * size;
    int flags = MAP_FIXED | MAP_ANONYMOUS | (random_below(4) == 0 ? MAP_SHARED : MAP_PRIVATE);
    if (mmap(start, size, READ_WRITE, flags, -1, 0) == MAP_FAILED) {
      CHECK(errno == ENOMEM, "mmap: %m");
      report("met the limit");
      break;
    }
    expect_bytes("new memory", start, size, 0);
    memset(start, value_at(filled), size);
    size_t earlier = random_below(filled + 1);
    expect_bytes("earlier memory", ARENA + earlier * size, size, value_at(earlier));
  }
}

static void check_memory(int unused) {
  (void)unused;
  size_t size = random_size();
  char *kept = map_filled(size, MAP_PRIVATE, 1);
  pid_t child = fork_child();
  if (child == 0) {
    fill_memory();
    _exit(0);
  }
  int status = await_status(child);
  CHECK(status == 0 || status == SIGKILL, "the child ended with the wait status %#x", status);
  if (status == SIGKILL) {
    report("met the limit");
  }
  expect_bytes("the parent's memory", kept, size, 1);
  MUST(munmap(kept, size));
  MUST(munmap(map_filled(size, MAP_PRIVATE, 1), size));
}

static void check_disk(int unused) {
  (void)unused;
  int fd = create_file(DISK, MAX_BYTES);
  char *start = map(NULL, MAX_BYTES, READ_WRITE, MAP_SHARED, fd);
  size_t written = 0;
  while (written < MAX_BYTES / page_size && try_write(start + written * page_size, value_at(written))) {
    written++;
  }
  if (written < MAX_BYTES / page_size) {
    CHECK(last_signal == SIGBUS, "a full disk gave the signal %d", last_signal);
    report("met the limit");
    int value = try_read(start + written * page_size);
    CHECK(value == 0 || value == FAULT, "the page that could not be written holds %#x", value);
  }
  for (size_t i = 0; i < written; i++) {
    expect_bytes("a written byte", start + i * page_size, 1, value_at(i));
    expect_bytes("the rest of its page", start + i * page_size + 1, page_size - 1, 0);
  }
  MUST(munmap(start, MAX_BYTES));
  MUST(close(fd));
}

// A call that would split a mapping needs one more, so it may fail. If it succeeds, it must have had its effect.
static void split_at_the_limit(char *spare) {
  if (mprotect(spare + page_size, page_size, PROT_READ) == 0) {
    CHECK(!try_write(spare + page_size, 1), "a read-only page is writable");
  }
  if (munmap(spare + 3 * page_size, page_size) == 0) {
    expect_fault("an unmapped page", spare + 3 * page_size);
  }
  if (mmap(spare + 5 * page_size, page_size, READ_WRITE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED) {
    int value = try_read(spare + 5 * page_size);
    CHECK(value == 0 || value == FAULT, "a replaced page holds %#x", value);
  }
}

// All mappings are of the same page of a file, so they take no memory and cannot merge.
static void map_many(void) {
  char *spare = map_filled(7 * page_size, MAP_PRIVATE, 2);
  int fd = create_file(MEMFD, 0);
  fill_file(fd, page_size, 1);
  // A sandbox meets the host's limit when a page is first touched, and that can be any page.
  may_fault_anywhere = true;
  size_t count = 0;
  for (; count < MAX_MAPPINGS; count++) {
    char *page = ARENA + count * page_size;
    if (mmap(page, page_size, PROT_READ, MAP_FIXED | MAP_SHARED, fd, 0) == MAP_FAILED) {
      CHECK(errno == ENOMEM, "mmap: %m");
      break;
    }
    int value = try_read(page);
    if (value == FAULT) {
      break;
    }
    CHECK(value == 1, "mapping %zu holds %#x", count, value);
  }
  split_at_the_limit(spare);
  MUST(munmap(ARENA, MAX_MAPPINGS * page_size));
  expect_fault("an unmapped page", ARENA);
  if (count < MAX_MAPPINGS) {
    report("met the limit");
  }
}

static void check_mappings(int unused) {
  (void)unused;
  pid_t child = fork_child();
  if (child == 0) {
    map_many();
    _exit(0);
  }
  int status = await_status(child);
  CHECK(status == 0 || WIFSIGNALED(status), "the child ended with the wait status %#x", status);
  if (status != 0) {
    report("met the limit, and was killed");
  }
}

const struct test_case limit_cases[] = {
    {"limit-memory", check_memory, 0},
    {"limit-disk", check_disk, 0},
    {"limit-mappings", check_mappings, 0},
    {0},
};
