package sandbox

// Reason is why a sandbox has ended, or has changed its state in another way. The API shows these values.
type Reason string

// The reasons for an end. IsFinal says which of them also end a sandbox that has a save to fall back on.
const (
	Deleted Reason = "deleted"
	Expired Reason = "expired"
	// Promoted means that the sandbox goes on under an ancestor's id.
	Promoted Reason = "promoted"
	// OutOfMemory is the sandbox's doing: no kill inside it kept it within its limit.
	OutOfMemory Reason = "out_of_memory"
	// MemoryPressure and DiskPressure are the host's doing: Ramet stopped the sandbox to save the others.
	MemoryPressure Reason = "memory_pressure"
	DiskPressure   Reason = "disk_pressure"
	// GuestFailed means that the agent broke the protocol, or went silent.
	GuestFailed Reason = "guest_failed"
	// Lost means that the machine died, or was gone when the server started.
	Lost Reason = "lost"
)

// The reasons that end nothing.
const (
	Requested  Reason = "requested"
	Unused     Reason = "idle"
	Used       Reason = "used"
	Rewound    Reason = "rewound"
	RolledBack Reason = "rolled_back"
	// Restored means that the sandbox was running when its server was backed up.
	Restored Reason = "restored"
	// Moved means that the sandbox has migrated, or is migrating, to another node.
	Moved Reason = "moved"
)

// IsFinal reports whether the sandbox's users have asked for the end, directly or by a setting.
func (r Reason) IsFinal() bool {
	return r == Deleted || r == Expired || r == Promoted
}

// IsShortage reports whether the host is the cause, for lack of memory or disk.
func (r Reason) IsShortage() bool {
	return r == MemoryPressure || r == DiskPressure
}

// isRequestedPause reports whether the sandbox's users have asked for the pause, directly or by a setting.
func (r Reason) isRequestedPause() bool {
	return r == Requested || r == Unused || r == Expired
}
