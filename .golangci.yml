version: "2"
run:
  build-tags: [soak, frameworks, clients, microvm, fleet, hosts, workbench, release, packages, power, docker, dockerfiles]
linters:
  default: standard
  enable: [errorlint, misspell, nolintlint, revive, unconvert]
  settings:
    errcheck:
      # Closing is checked wherever something was written.
      exclude-functions:
        - (io.Closer).Close
        - (io.ReadCloser).Close
        - (io/fs.File).Close
        - (net.Listener).Close
        - (net.Conn).Close
        - (*database/sql.DB).Close
        - (*database/sql.Rows).Close
        - (*os.File).Close
        - (*os.Root).Close
        - (*github.com/fsnotify/fsnotify.Watcher).Close
        - (*ramet/internal/backend/protocol.Conn).Close
        - (ramet/internal/sandbox.Snapshot).Close
        - (*ramet/sdk/go.Watcher).Close
        - golang.org/x/sys/unix.Close
    errorlint:
      # System calls return bare errnos.
      comparison: false
  exclusions:
    rules:
      # The tests on fakes use that package's assertions on nearly every line.
      - path: _test\.go$
        text: dot-imports
        source: ramet/internal/sandbox/sandboxtest
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
