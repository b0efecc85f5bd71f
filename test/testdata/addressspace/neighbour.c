// The neighbour is a process that keeps taking fresh pages while a case runs, and so gets those that the case frees.
// A stale mapping would show the neighbour's bytes to the case, or let the case damage them.
#include "common.h"

static pid_t neighbour;
static atomic_bool *stopping;

struct block {
  char *start;
  size_t size;
};

static void release(struct block *block) {
  if (block->start == NULL) {
    return;
  }
  expect_bytes("the neighbour's memory", block->start, block->size, FOREIGN);
  MUST(munmap(block->start, block->size));
}

static void allocate(struct block *block) {
  block->size = (1 + random_below(16)) * page_size;
  if (random_below(4) > 0) {
    block->start = map_filled(block->size, random_below(2) ? MAP_PRIVATE : MAP_SHARED, FOREIGN);
    return;
  }
  // The neighbour is killed if the case fails, and might then leave a file in /dev/shm. So it makes none there.
  int fd = create_file(random_below(2) ? MEMFD : DISK, block->size);
  block->start = map(NULL, block->size, READ_WRITE, MAP_SHARED, fd);
  MUST(close(fd));
  expect_bytes("the neighbour's new file", block->start, block->size, 0);
  memset(block->start, FOREIGN, block->size);
}

static void run_neighbour(void) {
  struct block blocks[16] = {0};
  seed_random(seed);
  while (!*stopping) {
    struct block *block = &blocks[random_below(COUNT(blocks))];
    release(block);
    allocate(block);
    // On a small host, the case's threads need the CPUs in order to race.
    usleep(random_below(1000));
  }
  for (size_t i = 0; i < COUNT(blocks); i++) {
    release(&blocks[i]);
  }
}

void start_neighbour(void) {
  stopping = (atomic_bool *)map_filled(page_size, MAP_SHARED, 0);
  neighbour = fork_child();
  if (neighbour == 0) {
    run_neighbour();
    _exit(0);
  }
}

void stop_neighbour(void) {
  *stopping = true;
  await_success(neighbour);
}
