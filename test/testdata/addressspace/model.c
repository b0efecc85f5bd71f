// Random calls on overlapping ranges leave what a simple model predicts.
//
// The arena is a row of cells of equal size. Calls cover whole cells, and accesses go to a cell's first and last bytes.
#include "common.h"

enum { CELLS = 24, CALLS = 120 };

// Private mappings are of a file that never changes, since it is unspecified whether they would see a change.
enum backing { UNMAPPED, ANONYMOUS, PRIVATE_FILE, SHARED_FILE };

struct cell {
  enum backing backing;
  int protection;
  // This says which cell of the file is mapped.
  size_t file_cell;
  // A shared cell's value is in shared_values instead.
  int value;
};

static struct cell cells[CELLS];
static int shared_values[CELLS];
static size_t cell_size;
static int private_fd, shared_fd;

static char *address_of(size_t index) { return ARENA + index * cell_size; }

static int initial_value(const struct cell *cell) { return cell->backing == PRIVATE_FILE ? 1 + cell->file_cell : 0; }

static int *value_of(struct cell *cell) { return cell->backing == SHARED_FILE ? &shared_values[cell->file_cell] : &cell->value; }

static int random_protection(void) {
  static const int protections[] = {PROT_NONE, PROT_READ, READ_WRITE, READ_WRITE};
  return protections[random_below(COUNT(protections))];
}

static void read_cell(size_t index) {
  struct cell *cell = &cells[index];
  int want = cell->protection == PROT_NONE ? FAULT : *value_of(cell);
  int first = try_read(address_of(index));
  int last = try_read(address_of(index + 1) - 1);
  CHECK(first == want && last == want, "cell %zu of backing %d holds %d and %d, not %d", index, cell->backing, first, last, want);
}

static void write_cell(size_t index) {
  struct cell *cell = &cells[index];
  int value = random_byte();
  bool writable = cell->protection == READ_WRITE;
  bool first = try_write(address_of(index), value);
  bool last = try_write(address_of(index + 1) - 1, value);
  CHECK(first == writable && last == writable, "cell %zu with protection %d took the writes %d and %d", index, cell->protection, first, last);
  if (writable) {
    *value_of(cell) = value;
  }
}

static void map_cells(size_t first, size_t count) {
  enum backing backing = ANONYMOUS + random_below(3);
  int protection = random_protection();
  size_t file_cell = random_below(CELLS - count + 1);
  int flags = MAP_FIXED | (backing == SHARED_FILE ? MAP_SHARED : MAP_PRIVATE);
  if (random_below(4) == 0) {
    flags |= MAP_POPULATE;
  }
  if (backing == ANONYMOUS) {
    map(address_of(first), count * cell_size, protection, flags, -1);
  } else {
    int fd = backing == SHARED_FILE ? shared_fd : private_fd;
    MUST(mmap(address_of(first), count * cell_size, protection, flags, fd, file_cell * cell_size));
  }
  for (size_t i = 0; i < count; i++) {
    struct cell *cell = &cells[first + i];
    *cell = (struct cell){.backing = backing, .protection = protection, .file_cell = file_cell + i};
    cell->value = initial_value(cell);
  }
}

static void unmap_cells(size_t first, size_t count) {
  if (!sabotage) {
    MUST(munmap(address_of(first), count * cell_size));
  }
  memset(&cells[first], 0, count * sizeof cells[0]);
}

// A call that meets a hole fails halfway, so ranges end before the first one.
static size_t count_mapped(size_t first, size_t limit) {
  size_t count = 0;
  while (count < limit && cells[first + count].backing != UNMAPPED) {
    count++;
  }
  return count;
}

static void protect_cells(size_t first, size_t count) {
  int protection = random_protection();
  MUST(mprotect(address_of(first), count * cell_size, protection));
  for (size_t i = first; i < first + count; i++) {
    cells[i].protection = protection;
  }
}

static void discard_cells(size_t first, size_t count) {
  MUST(madvise(address_of(first), count * cell_size, MADV_DONTNEED));
  for (size_t i = first; i < first + count; i++) {
    cells[i].value = initial_value(&cells[i]);
  }
}

static void move_cell(size_t from, size_t to) {
  if (from == to || cells[from].backing == UNMAPPED) {
    return;
  }
  MUST(mremap(address_of(from), cell_size, cell_size, MREMAP_MAYMOVE | MREMAP_FIXED, address_of(to)));
  cells[to] = cells[from];
  cells[from] = (struct cell){0};
}

static void make_random_call(void) {
  size_t first = random_below(CELLS);
  size_t count = 1 + random_below(1 + random_below(CELLS - first));
  switch (random_below(8)) {
  case 0:
    unmap_cells(first, count);
    break;
  case 1:
  case 2:
    protect_cells(first, count_mapped(first, count));
    break;
  case 3:
    discard_cells(first, count_mapped(first, count));
    break;
  case 4:
    move_cell(first, random_below(CELLS));
    break;
  default:
    map_cells(first, count);
  }
}

static void read_cells(void) {
  for (size_t i = 0; i < CELLS; i++) {
    read_cell(i);
  }
}

static void read_cells_in_child(void) {
  pid_t child = fork_child();
  if (child == 0) {
    read_cells();
    _exit(0);
  }
  await_success(child);
}

static void create_files(void) {
  private_fd = create_file(random_below(FILE_KINDS), CELLS * cell_size);
  shared_fd = create_file(random_below(FILE_KINDS), CELLS * cell_size);
  memset(shared_values, 0, sizeof shared_values);
  for (size_t i = 0; i < CELLS; i++) {
    char value = 1 + i;
    MUST(pwrite(private_fd, &value, 1, i * cell_size));
    MUST(pwrite(private_fd, &value, 1, (i + 1) * cell_size - 1));
  }
}

static void run_round(int touches_between_calls) {
  static const size_t cell_pages[] = {1, 1, 3, 17};
  cell_size = cell_pages[random_below(COUNT(cell_pages))] * page_size;
  create_files();
  for (int call = 1; call <= CALLS; call++) {
    make_random_call();
    if (touches_between_calls) {
      read_cell(random_below(CELLS));
      write_cell(random_below(CELLS));
    }
    if (call == CALLS / 2) {
      read_cells_in_child();
    }
    if (call % (CALLS / 3) == 0) {
      read_cells();
      for (size_t i = 0; i < CELLS; i++) {
        write_cell(i);
      }
    }
  }
  unmap_cells(0, CELLS);
  read_cells();
  MUST(close(private_fd));
  MUST(close(shared_fd));
}

const struct test_case model_cases[] = {
    {"model-touched", run_round, true},
    {"model-untouched", run_round, false},
    {0},
};
