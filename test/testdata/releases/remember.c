// The only program of a release's image. It keeps its input in memory, adds it to /log, and prints all that it has had.
static long call(long number, long a, long b, long c) {
  __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c) : "rcx", "r11", "memory");
  return number;
}

enum { READ = 0, WRITE = 1, OPEN = 2, EXIT = 60, CREATE_AND_APPEND = 02101 };
static char kept[4096];

void _start(void) {
  long log = call(OPEN, (long)"/log", CREATE_AND_APPEND, 0644), length = 0, more;
  while ((more = call(READ, 0, (long)kept + length, sizeof kept - length)) > 0) {
    call(WRITE, log, (long)kept + length, more);
    call(WRITE, 1, (long)kept, length += more);
  }
  call(EXIT, 0, 0, 0);
}
