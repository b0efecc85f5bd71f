// The library that Python and Node preload. It maps the notice that reseed.go describes, starts the
// language's own hook, and has OpenSSL draw from the kernel, so that OpenSSL keeps no state to be copied.
//
// It names no library and no version of a symbol, and so loads under both glibc and musl.
// Where anything is not as expected, the program runs without it.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))
// The address of such a function is null in a program that lacks it.
#define OPTIONAL __attribute__((weak))
#pragma weak dlopen
#pragma weak dlsym

#define LIBRARY "/dev/.ramet/reseed.so"
#define NODE_OPTION "--require=/dev/.ramet/reseed.cjs"
#define NOTICE ((void *)0x1a0000)
#define NOTICE_MAGIC 0x6465657365722152
#define NOTICE_BYTES 64

static int map_notice(void) {
  // The address is only a hint, so that nothing of the program's is covered.
  uint64_t *notice = mmap(NOTICE, NOTICE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (notice != NOTICE) return 0;
  *notice = NOTICE_MAGIC;
  return 1;
}

// OpenSSL

static int draw(unsigned char *into, int size) {
  while (size > 0) {
    long drawn = syscall(SYS_getrandom, into, (size_t)size, 0);
    if (drawn < 0 && errno == EINTR) continue;
    if (drawn < 0) return 0;
    into += drawn;
    size -= drawn;
  }
  return 1;
}

static int succeed(void) { return 1; }

// This is a RAND_METHOD.
static const struct {
  void *seed, *bytes, *cleanup, *add, *pseudorand, *status;
} kernel_method = {succeed, draw, NULL, succeed, draw, succeed};

OPTIONAL int RAND_set_rand_method(const void *method);

// Python, by functions and a layout that every Python 3 has

typedef struct object object;
struct method {
  const char *name;
  object *(*call)(object *self, object *argument);
  int flags;
  const char *doc;
};
enum { NO_ARGUMENT = 4, ONE_ARGUMENT = 8, FILE_INPUT = 257, WRITABLE = 0x200 };

OPTIONAL int Py_IsInitialized(void);
OPTIONAL int PyImport_AppendInittab(const char *name, object *(*make)(void));
OPTIONAL object *PyImport_ImportModule(const char *name);
OPTIONAL object *Py_CompileString(const char *source, const char *name, int start);
OPTIONAL object *PyEval_EvalCode(object *code, object *globals, object *locals);
OPTIONAL object *PyEval_GetBuiltins(void);
OPTIONAL object *Py_BuildValue(const char *format, ...);
OPTIONAL object *PyMemoryView_FromMemory(void *memory, ssize_t size, int flags);
OPTIONAL object *PyCFunction_NewEx(struct method *method, object *self, object *module);
OPTIONAL object *PyBool_FromLong(long value);
OPTIONAL char *PyBytes_AsString(object *bytes);
OPTIONAL object *PyUnicode_FromString(const char *text);
OPTIONAL object *PyErr_SetImportError(object *message, object *name, object *path);
OPTIONAL void PyErr_Clear(void);

#define EMBED(name, file)                                                             \
  __asm__(".pushsection .rodata\n" #name ": .incbin \"" file "\"\n.byte 0\n.popsection"); \
  extern const char name[] __attribute__((visibility("hidden")))

EMBED(imports_source, "imports.py");
EMBED(generators_source, "generators.py");
EMBED(libraries_source, "libraries.py");

// These are never freed, and so keep the generators that the notice names, even while Python shuts down.
static object *globals;

static object *run(const char *source) {
  object *code = Py_CompileString(source, "<ramet reseed>", FILE_INPUT);
  return code ? PyEval_EvalCode(code, globals, globals) : NULL;
}

static object *load_generators(object *self, object *unused) { return run(generators_source); }

static object *load_libraries(object *self, object *unused) { return run(libraries_source); }

// It takes the path of an extension that is loaded, or an empty one for the program itself.
static object *replace_openssl_generator(object *self, object *path) {
  const char *name = PyBytes_AsString(path);
  if (!name) return NULL;
  void *extension = dlopen ? dlopen(*name ? name : NULL, RTLD_LAZY | RTLD_NOLOAD) : NULL;
  int (*set_method)(const void *) = extension ? dlsym(extension, "RAND_set_rand_method") : NULL;
  return PyBool_FromLong(set_method && set_method(&kernel_method));
}

static struct method methods[] = {
    {"load_generators", load_generators, NO_ARGUMENT, NULL},
    {"load_libraries", load_libraries, NO_ARGUMENT, NULL},
    {"replace_openssl_generator", replace_openssl_generator, ONE_ARGUMENT, NULL},
};

// A built-in module of this name is imported at every start, with no entry in sys.path and even under -I.
static char module_name[] = "sitecustomize";

static object *start_python(void) {
  module_name[0] = '_'; // Python's table points here, so from now on that name leads to the image's own module.
  globals = Py_BuildValue("{sssOsNsNsNsN}", "__name__", "_ramet_reseed", "__builtins__", PyEval_GetBuiltins(),
                          "notice", PyMemoryView_FromMemory(NOTICE, NOTICE_BYTES, WRITABLE),
                          methods[0].name, PyCFunction_NewEx(&methods[0], NULL, NULL),
                          methods[1].name, PyCFunction_NewEx(&methods[1], NULL, NULL),
                          methods[2].name, PyCFunction_NewEx(&methods[2], NULL, NULL));
  if (!globals || !run(imports_source)) PyErr_Clear();
  if (!PyImport_ImportModule("sitecustomize")) return NULL;
  // There is no module of ours to return. The site module passes over this error.
  object *name = PyUnicode_FromString("sitecustomize");
  return PyErr_SetImportError(name, name, NULL);
}

// Node

OPTIONAL int node_start(int argc, char **argv) __asm__("_ZN4node5StartEiPPc");
OPTIONAL int napi_create_external_arraybuffer(void *env, void *data, size_t size, void *finalize, void *hint, void **result);

// Loaded as an addon, this library exports the notice.
EXPORTED void *napi_register_module_v1(void *env, void *exports) {
  napi_create_external_arraybuffer(env, NOTICE, NOTICE_BYTES, NULL, NULL, &exports);
  return exports;
}

// With these, Node would refuse the hook's file and end, or would put the hook into a snapshot.
static int excludes_hook(const char *options, size_t size) {
  static const char *const flags[] = {"--permission", "--experimental-permission", "--experimental-policy", "--experimental-config-file",
                                      "--experimental-default-config-file", "--experimental-sea-config", "--build-sea", "--build-snapshot", "--snapshot-blob"};
  for (size_t i = 0; i < sizeof flags / sizeof *flags; i++) {
    if (memmem(options, size, flags[i], strlen(flags[i]))) return 1;
  }
  return 0;
}

static int arguments_exclude_hook(void) {
  int file = open("/proc/self/cmdline", O_RDONLY | O_CLOEXEC);
  if (file < 0) return 1;
  char arguments[32 << 10];
  ssize_t size = read(file, arguments, sizeof arguments);
  close(file);
  return size < 0 || excludes_hook(arguments, size);
}

// The hook comes before the program's own, and takes itself out of the variable.
static void start_node(void) {
  const char *others = getenv("NODE_OPTIONS");
  if (arguments_exclude_hook() || (others && excludes_hook(others, strlen(others)))) return;
  char options[sizeof NODE_OPTION + 1 + (others ? strlen(others) : 0)];
  strcpy(options, NODE_OPTION);
  if (others) strcat(strcat(options, " "), others);
  setenv("NODE_OPTIONS", options, 1);
}

// Any program

// In a microVM every program loads this library, and one built with AddressSanitizer would refuse to come second.
EXPORTED const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }

// It undoes preload.ForOneProgram. The program may be a shell, whose own unsetenv does not work yet.
static void leave_environment(void) {
  static const char name[] = "LD_PRELOAD=", last[] = ":" LIBRARY;
  char **entry = environ;
  while (*entry && strncmp(*entry, name, strlen(name)) != 0) entry++;
  if (!*entry) return;
  size_t size = strlen(*entry);
  if (strcmp(*entry + strlen(name), LIBRARY) == 0) {
    memset(*entry, 0, size); // It would otherwise show in /proc.
    for (; *entry; entry++) entry[0] = entry[1];
  } else if (size > strlen(last) && strcmp(*entry + size - strlen(last), last) == 0) {
    memset(*entry + size - strlen(last), 0, strlen(last));
  }
}

__attribute__((constructor)) static void start(void) {
  leave_environment();
  int is_python3 = PyImport_AppendInittab && PyErr_SetImportError;
  if (is_python3 && !Py_IsInitialized() && map_notice()) PyImport_AppendInittab(module_name, start_python);
  if (node_start && RAND_set_rand_method) RAND_set_rand_method(&kernel_method);
  if (node_start && napi_create_external_arraybuffer && map_notice()) start_node();
}
