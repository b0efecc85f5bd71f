package protocol

// A microVM's vmm takes a sentry's requests, and differs in these ways:
//
//   - Its layers have each page at its own offset, and no chunks.
//   - What it saves as the manifest is the map of its disk, which a Restore brings too, after the state.
//   - A Resize can only grow its disk.

// OpManifest has a helper write the real manifest of its disk to its channel.
const OpManifest SentryOp = "manifest"

// OpScrub has a helper discard its disk's free blocks and journal. A Save then returns the rest.
const OpScrub SentryOp = "scrub"

// A microVM's runtime has these in its directory.
const (
	VMMFile = "vmm"
	// AccelFile has KVM or TCG.
	AccelFile = "accel"
)

// How QEMU runs the guest's code.
const (
	KVM = "kvm"
	// TCG is emulation, which is no security boundary.
	TCG = "tcg"
)

// CausePrefix begins the log of a machine that knows why it has ended.
const CausePrefix = "ended: "

// GuestRAM adds room for the kernel and the agent to a sandbox's memory.
func GuestRAM(memoryBytes uint64) uint64 {
	const mib = 1 << 20
	return (memoryBytes + memoryBytes/32 + 128*mib) &^ (2*mib - 1)
}
