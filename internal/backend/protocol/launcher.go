package protocol

// ListenerFD is where a launcher finds its listening socket.
const ListenerFD = 3

// LauncherOp names a request to a launcher.
type LauncherOp string

// Each request gets one LauncherReply, but for List.
const (
	// OpSpawn starts a jailed sentry in the given cgroup, and holds and returns its files.
	OpSpawn LauncherOp = "spawn"
	// OpHold keeps the files of a sentry that an earlier launcher spawned.
	OpHold LauncherOp = "hold"
	// OpRelease closes a sentry's files.
	OpRelease LauncherOp = "release"
	// OpList returns one reply per sentry, with its files, and then one with no ID.
	OpList LauncherOp = "list"
)

// The files that a launcher holds for each sentry, in order. They are the
// host's ends: while one of them is open somewhere, the sandbox sees no EOF.
const (
	HeldProcess = iota // a pidfd
	HeldControl
	HeldLog
	HeldToGuest
	HeldFromGuest
	HeldNIC
	HeldFiles
)

// The reply to a Spawn also has the guest's ends of the channel and of the virtual link, after the held files.
// The sentry gets those only when the server sends them with a Boot or a Restore.
const (
	SpawnedChannelIn = HeldFiles + iota
	SpawnedChannelOut
	SpawnedNIC
	SpawnedFiles
)

// LauncherRequest is one request to a launcher.
type LauncherRequest struct {
	Version int        `json:"version"`
	Op      LauncherOp `json:"op"`
	ID      string     `json:"id,omitempty"`

	// For Spawn.
	CPUs   int      `json:"cpus,omitempty"`
	Cgroup []string `json:"cgroup,omitempty"` // its directory in each hierarchy
	// Devices are the GPUs' character devices, by their names in /dev.
	Devices map[string]uint64 `json:"devices,omitempty"`
}

// LauncherReply answers a LauncherRequest.
type LauncherReply struct {
	ID    string `json:"id,omitempty"`
	Error string `json:"error,omitempty"`
}
