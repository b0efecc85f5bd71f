// This writes two patterns, frees all memory that holds one of them, and waits. The test then looks for both in a snapshot.
#include "common.h"

enum { KEPT_KEY = 0x35, FREED_KEY = 0x9c, PERIOD = 251 };

// The bytes go to memory one by one, so that no register or buffer keeps a run of them.
static char *write_pattern(char *start, size_t size, int key) {
  for (size_t at = 0; at < size; at++) {
    ((volatile char *)start)[at] = (at % PERIOD) ^ key;
  }
  return start;
}

static char *map_pattern(size_t size, int flags, int fd, int key) { return write_pattern(map(NULL, size, READ_WRITE, flags, fd), size, key); }

static void write_and_free(size_t size) {
  MUST(munmap(map_pattern(size, MAP_PRIVATE, -1, FREED_KEY), size));
  MUST(munmap(map_pattern(size, MAP_SHARED, -1, FREED_KEY), size));
  MUST(madvise(map_pattern(size, MAP_PRIVATE, -1, FREED_KEY), size, MADV_DONTNEED));
  for (enum file_kind kind = 0; kind < FILE_KINDS; kind++) {
    int fd = create_file(kind, size);
    MUST(munmap(map_pattern(size, MAP_SHARED, fd, FREED_KEY), size));
    MUST(close(fd));
  }
  pid_t child = fork_child();
  if (child == 0) {
    map_pattern(size, MAP_PRIVATE, -1, FREED_KEY);
    _exit(0);
  }
  await_success(child);
}

void free_secret(void) {
  map_pattern(page_size, MAP_PRIVATE, -1, KEPT_KEY);
  write_and_free(2 << 20);
  write_and_free(64 << 10);
  write_and_free(page_size);
  dprintf(STDOUT_FILENO, "freed\n");
  pause();
}
