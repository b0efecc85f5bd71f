// Package backend runs the machines of sandboxes, and stores their snapshots.
//
// A machine is a process in a jail and a cgroup of its own: a gVisor sentry, or a microVM's vmm with
// its QEMU. Both take the requests of package protocol, so the code here serves both, and links neither.
//
// [Runtime] starts machines. It unpacks the programs that the binary carries into a runtime directory,
// and has that directory's launcher spawn them. [SnapshotStore] keeps saved machines under names, and
// reads the files in them.
//
// A machine is trusted no more than its guest. Before any other sandbox gets the files that a save
// hands back, issued.go checks that the server gave them out, and immutable.go that they have no writer.
package backend
