// Package sandbox is the model: the records of sandboxes, snapshots, steps and groups, the requests that change
// them, and the interfaces that the rest of Ramet implements for them. It holds no lock and starts no goroutine,
// and it knows no HTTP, no SQL and no gVisor. The packages below this folder act on the model, and package
// engine assembles them.
//
// A sandbox's record is written before a caller is answered. A machine that no running record names is a pool
// entry or half-made, and the next start removes it. The states and their transitions are in state.go.
//
// # Lock order
//
// A goroutine that holds one of these may wait only for a later one.
//
//  1. A merge's lock on its target (compare.Service), and then an inspection slot (checkpoint.Store).
//  2. An idempotency key (lifecycle.Manager, branch.Service).
//  3. In a fleet, the request gate of a project's volumes, and then that of a sandbox (coordinator.Coordinator).
//  4. A sandbox's background save, and then a slot for it (autosave.Saver).
//  5. A sandbox's lock (instance.Registry). Of two sandboxes, the older is locked first.
//  6. Room on the host (admission.Controller).
//  7. A template's boot, and then a start slot (pool.Provider).
//  8. A project's storage quota (checkpoint.Store).
//  9. Mutexes. Each guards the fields of one type, and is never held across a call that can wait.
//
// Mutexes nest in only two ways: pool.Provider's comes before those of a pool, its templates and
// admission.Controller, and history.Recorder's comes before instance.Registry's.
package sandbox
