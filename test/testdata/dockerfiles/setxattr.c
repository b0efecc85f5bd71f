// setxattr FILE NAME gives a file an extended attribute, which BusyBox cannot do.
// The value of security.capability is cap_net_bind_service+ep, and that of any other is its own name.
#include <stdio.h>
#include <string.h>
#include <sys/xattr.h>

static const char capability[20] = {1, 0, 0, 2, 0, 4};

int main(int argc, char **argv) {
  if (argc != 3) {
    return 2;
  }
  const char *value = argv[2];
  size_t size = strlen(value);
  if (strcmp(argv[2], "security.capability") == 0) {
    value = capability;
    size = sizeof capability;
  }
  if (lsetxattr(argv[1], argv[2], value, size, 0) != 0) {
    perror(argv[1]);
    return 1;
  }
  return 0;
}
