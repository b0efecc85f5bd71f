// A mapping keeps to its file, whatever happens to the file's descriptor, name or size before the first access.
#include "common.h"

enum event { CLOSE, UNLINK, TRUNCATE };

static int random_flags(void) {
  int flags = random_below(2) ? MAP_PRIVATE : MAP_SHARED;
  return random_below(2) ? flags | MAP_POPULATE : flags;
}

static int create_named(const char *path, size_t size, int value) {
  int fd = open(path, O_RDWR | O_CREAT | O_EXCL, 0600);
  MUST(fd);
  fill_file(fd, size, value);
  return fd;
}

static void expect_bus_error(const char *address) {
  int value = try_read(address);
  CHECK(value == FAULT, "a page beyond the end of a file holds %#x", value);
  CHECK(last_signal == SIGBUS, "a page beyond the end of a file gave the signal %d", last_signal);
}

// A second file then takes the first one's descriptor, and perhaps its pages.
static void check_event(int event) {
  char path[64];
  snprintf(path, sizeof path, "%s/addressspace-named-%d", random_below(3) == 0 ? "/dev/shm" : ".", getpid());
  size_t size = random_size();
  size_t kept = event == TRUNCATE ? random_below(size / page_size) * page_size : size;
  int value = random_byte();
  int fd = create_named(path, size, value);
  char *start = map(NULL, size, random_below(2) ? PROT_READ : READ_WRITE, random_flags(), fd);
  if (event == TRUNCATE) {
    MUST(ftruncate(fd, kept));
  }
  if (event != CLOSE) {
    MUST(unlink(path));
  }
  MUST(close(fd));

  int other = create_file(DISK, 0);
  fill_file(other, size, FOREIGN);
  if (event == CLOSE) {
    MUST(unlink(path));
  }
  if (sabotage) {
    map(start, size, PROT_READ, MAP_SHARED, other);
  }
  expect_bytes("a mapped file", start, kept, value);
  if (kept < size) {
    expect_bus_error(start + kept);
    expect_bus_error(start + size - 1);
  }
  MUST(munmap(start, size));
  MUST(close(other));
}

// In a sandbox, a file of the image is mapped from another place than a file that was written there.
static void check_image_file(int unused) {
  (void)unused;
  char want[16 << 10];
  int fd = open("/bin/sh", O_RDONLY);
  MUST(fd);
  CHECK(read(fd, want, sizeof want) == sizeof want, "read: %m");
  char *start = map(NULL, sizeof want, READ_WRITE, MAP_PRIVATE, fd);
  MUST(close(fd));
  if (sabotage) {
    map(start, sizeof want, READ_WRITE, MAP_PRIVATE, -1);
  }
  CHECK(memcmp(start, want, sizeof want) == 0, "the mapping differs from the file");
  memset(start, FOREIGN, sizeof want);
  MUST(munmap(start, sizeof want));
}

static void check_beyond_end(int unused) {
  (void)unused;
  size_t size = random_size() + page_size;
  size_t length = random_below(size - page_size + 1);
  size_t end = (length + page_size - 1) & -page_size;
  int value = random_byte();
  int fd = create_file(random_below(FILE_KINDS), sabotage ? size : 0);
  fill_file(fd, length, value);
  char *start = map(NULL, size, READ_WRITE, random_flags(), fd);
  expect_bus_error(start + end);
  expect_bytes("a mapped file", start, length, value);
  expect_bytes("the last page beyond a file's end", start + length, end - length, 0);
  expect_bus_error(start + size - 1);
  MUST(ftruncate(fd, size));
  expect_bytes("a file that has grown", start + length, size - length, 0);
  MUST(munmap(start, size));
  MUST(close(fd));
}

const struct test_case file_cases[] = {
    {"file-close", check_event, CLOSE},
    {"file-unlink", check_event, UNLINK},
    {"file-truncate", check_event, TRUNCATE},
    {"file-image", check_image_file, 0},
    {"file-beyond-end", check_beyond_end, 0},
    {0},
};
