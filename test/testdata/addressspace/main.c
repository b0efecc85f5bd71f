// Build:  gcc -O1 -static -pthread -Wl,-e,entry -o addressspace *.c
// Run:    ./addressspace [-s SEED] [-r ROUNDS] [-u FILE] [-x] PREFIX...
//
// Each case whose name begins with one of the prefixes runs in a process of its own, and prints "ok NAME" or a failure.
// Without a prefix, the program lists the cases.
//
//   -u FILE  Repeats the cases with further seeds until FILE exists.
//   -x       Sabotages the cases, to show that they can fail.
#include "common.h"

#include <malloc.h>

static const struct test_case *const groups[] = {revoke_cases, fresh_cases, fork_cases, exec_cases, model_cases, file_cases, limit_cases};

static long rounds = 10;
static const char *stop_file;

void exec_self(const char *role, const char *argument) {
  char position[64];
  snprintf(position, sizeof position, "%lu %ld %d", seed, round_number, sabotage);
  const char *arguments[] = {"addressspace", role, case_name, position, argument, NULL};
  dirty_registers();
  execv("/proc/self/exe", (char **)arguments);
  fail("exec: %m");
}

// This takes the arguments that exec_self passes.
static void continue_after_exec(char **arguments) {
  int sabotaged;
  case_name = arguments[2];
  sscanf(arguments[3], "%lu %ld %d", &seed, &round_number, &sabotaged);
  sabotage = sabotaged;
  seed_random(seed + round_number);
  check_entry_registers();
  if (strcmp(arguments[1], "--fresh") == 0) {
    check_fresh_image();
    return;
  }
  check_image_after_exec(arguments[4]);
}

static void seed_round(void) {
  uint64_t value = seed * 1000003 + round_number;
  for (const char *letter = case_name; *letter != 0; letter++) {
    value = value * 31 + *letter;
  }
  seed_random(value);
}

static void run_rounds(const struct test_case *test, bool with_neighbour) {
  case_name = test->name;
  if (with_neighbour) {
    start_neighbour();
  }
  for (round_number = 0; round_number < rounds; round_number++) {
    seed_round();
    test->run(test->variant);
  }
  if (with_neighbour) {
    stop_neighbour();
  }
}

static bool run_case(const struct test_case *test, bool with_neighbour) {
  pid_t child = fork_child();
  if (child == 0) {
    run_rounds(test, with_neighbour);
    _exit(0);
  }
  int status = await_status(child);
  if (status != 0) {
    dprintf(STDERR_FILENO, "FAIL %s, seed %lu: the wait status is %#x\n", test->name, seed, status);
    return false;
  }
  dprintf(STDOUT_FILENO, "ok %s\n", test->name);
  return true;
}

static bool is_stopped(void) { return stop_file != NULL && access(stop_file, F_OK) == 0; }

static bool run_matching(const char *prefix) {
  bool found = false;
  bool passed = true;
  for (size_t group = 0; group < COUNT(groups); group++) {
    // At a limit, the neighbour's own calls might be the ones to fail.
    bool with_neighbour = groups[group] != limit_cases;
    for (const struct test_case *test = groups[group]; test->name != NULL; test++) {
      if (strncmp(test->name, prefix, strlen(prefix)) != 0) {
        continue;
      }
      found = true;
      passed &= run_case(test, with_neighbour);
      if (is_stopped()) {
        return passed;
      }
    }
  }
  CHECK(found, "no case begins with %s", prefix);
  return passed;
}

static bool run_all(char **prefixes) {
  bool passed = true;
  for (; *prefixes != NULL; prefixes++) {
    passed &= run_matching(*prefixes);
  }
  return passed;
}

static void list_cases(void) {
  for (size_t group = 0; group < COUNT(groups); group++) {
    for (const struct test_case *test = groups[group]; test->name != NULL; test++) {
      puts(test->name);
    }
  }
}

// Some cases move the break themselves. So malloc takes now all that it will need, and never moves it again.
static void settle_heap(void) {
  mallopt(M_ARENA_MAX, 1);
  mallopt(M_TRIM_THRESHOLD, 1 << 30);
  void *volatile block = malloc(100 << 10);
  free(block);
}

int main(int count, char **arguments) {
  page_size = sysconf(_SC_PAGESIZE);
  catch_faults();
  if (count == 5 && strncmp(arguments[1], "--", 2) == 0) {
    continue_after_exec(arguments);
    return 0;
  }
  if (count == 2 && strcmp(arguments[1], "--free-secret") == 0) {
    free_secret();
    return 0;
  }

  for (int option; (option = getopt(count, arguments, "s:r:u:x")) != -1;) {
    switch (option) {
    case 's':
      seed = strtoul(optarg, NULL, 10);
      break;
    case 'r':
      rounds = atol(optarg);
      break;
    case 'u':
      stop_file = optarg;
      break;
    case 'x':
      sabotage = true;
      break;
    default:
      return 2;
    }
  }
  if (optind == count) {
    list_cases();
    return 0;
  }

  settle_heap();
  while (run_all(arguments + optind)) {
    if (stop_file == NULL || is_stopped()) {
      return 0;
    }
    seed++;
  }
  return 1;
}
