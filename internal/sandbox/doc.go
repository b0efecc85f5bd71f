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
//  1. In a fleet, the request gate of a sandbox (coordinator.Coordinator).
//  2. A merge's lock on its target (compare.Service), and then an inspection slot (checkpoint.Store).
//  3. An idempotency key (lifecycle.Manager, branch.Service).
//  4. In a fleet, the request gate of a project's volumes (coordinator.Coordinator).
//  5. A sandbox's background save, and then a slot for it (autosave.Saver).
//  6. A sandbox's queue of requests, and then its lock (instance.Registry). Of two sandboxes, the older is locked first.
//  7. The boot of a requested pool's template (pool.Provider).
//  8. Room on the host (admission.Controller).
//  9. A template's boot, and then a start slot (pool.Provider).
//  10. A project's storage quota (checkpoint.Store).
//  11. Mutexes, each of which guards the fields of one type.
//
// Two waits go against that order, and a timeout ends each. A migration of volumes closes their gate, and then
// waits for the requests at its sandboxes' gates. A fork holds its children's room while it waits for the parent's
// lock, under which a resume may be waiting for room.
//
// A mutex is not held across a call that can wait, except by pool.Provider.SetPools, which waits for the pools
// that it stops. Where mutexes nest, the outer one belongs to the package that imports the other. Within package
// pool, Provider's comes first. An instance's gauge is held while it calls the Meter.
package sandbox
