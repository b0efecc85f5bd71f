// Package sandboxtest runs the rules of package sandbox without root and without real sandboxes.
//
// It has a fake for each port. A fake machine holds files and processes in memory, and its agent speaks the
// real wire protocol, so state travels through saves, restores, diffs and merges as it does in production.
// Package backendtest holds the fake back end and the real one to the same behaviour.
//
// The records lie in a real SQLite database. The clock is that of testing/synctest, so a test sleeps through
// a deadline in no time. [Faults] fails or delays any call of any port.
//
// A test begins with [Run], which starts a [Node] and checks at the end that nothing has leaked.
package sandboxtest
