package protocol

import "slices"

// ControlFD is where a sentry finds its control socket. Its first argument is the number of CPUs.
const ControlFD = 3

// LoadFD is where a sentry finds the host's /proc/loadavg.
const LoadFD = 4

// SentryOp names a request to a sentry.
type SentryOp string

// A sentry may take a Warm. It takes one Boot or Restore, and then any number of the others.
const (
	// OpWarm does ahead what a Restore would need of any sentry.
	OpWarm SentryOp = "warm"
	// OpBoot starts the guest agent on a new kernel. It brings the start files, and
	// if the disk is not to be empty, a saved manifest and its layers.
	OpBoot SentryOp = "boot"
	// OpRestore loads a saved kernel, and runs only its agent. It brings the start
	// files, a saved state and its layers.
	OpRestore SentryOp = "restore"
	// OpSave freezes the live files into layers, and writes the state. It brings the
	// save files. Its reply brings the two images, and then the layers.
	OpSave SentryOp = "save"
	// OpContinue lets everything run. Repeating it does no harm.
	OpContinue SentryOp = "continue"
	// OpMount leaves the guest with exactly some volumes, and may bring a new socket for its calls to them.
	// Without one of these, a restored guest has none once it continues.
	OpMount SentryOp = "mount"
	// OpResize changes all the sizes, or with an error none.
	OpResize SentryOp = "resize"
	// OpMeasure asks what the guest uses.
	OpMeasure SentryOp = "measure"
	// OpLimitDisk has the guest's writes fail once only DiskBytes of the host's disk are free. A vmm does not know it.
	OpLimitDisk SentryOp = "limit_disk"
)

// DoesNotFit begins the error of a Resize to less than the guest uses.
const DoesNotFit = "too small: "

// Mount puts a volume at a path. The guest's calls name it by its key.
type Mount struct {
	Key      string `json:"key"`
	Path     string `json:"path"`
	ReadOnly bool   `json:"read_only,omitempty"`
}

// Used is what a guest holds, as it sees that itself.
type Used struct {
	MemoryBytes uint64 `json:"memory_bytes"`
	DiskBytes   uint64 `json:"disk_bytes"`
	Files       uint64 `json:"files"`
	// Activity stays the same for as long as no program runs. It is zero if the runtime cannot tell.
	Activity uint64 `json:"activity,omitempty"`
	// DiskStamp is that of the last save's manifest, and DiskWritten says that the disk has changed since.
	// Neither is set if the runtime cannot tell.
	DiskStamp   uint64 `json:"disk_stamp,omitempty"`
	DiskWritten bool   `json:"disk_written,omitempty"`
}

// The live files, which are empty and take what the guest writes. Each is opened
// for writing and again for reading, since a sentry can open nothing.
const (
	FileMemory = iota
	FileMemoryReadOnly
	FileDisk
	FileDiskReadOnly
	LiveFiles
)

// The start files follow the live files.
const (
	FileRootImage = LiveFiles + iota
	FileAgentImage
	FileChannelIn
	FileChannelOut
	FileNIC
	StartFiles
)

// The save files follow the live files too.
const (
	FileState = LiveFiles + iota
	FileManifest
	SaveFiles
)

// MaxLayers bounds those of one snapshot. Compaction keeps them well below it.
const MaxLayers = 64

// Layer describes an immutable file of frozen pages.
type Layer struct {
	// Disk tells file data from memory.
	Disk bool `json:"disk,omitempty"`
	// Chunks are the GiB-sized parts of the file that are in use, in order. Only a sentry of format 1 has them:
	// later ones say so in the manifest and the state, which unlike a message can be of any size.
	Chunks []int `json:"chunks,omitempty"`
}

// Has reports whether an offset lies in one of the layer's chunks.
func (l Layer) Has(offset uint64) bool { return slices.Contains(l.Chunks, int(offset>>30)) }

// SentryRequest is one request to a sentry.
type SentryRequest struct {
	Version int      `json:"version"`
	Serial  uint64   `json:"serial"`
	Op      SentryOp `json:"op"`

	// For Boot and Restore, and the first for Warm and Resize.
	MemoryBytes uint64  `json:"memory_bytes,omitempty"`
	Layers      []Layer `json:"layers,omitempty"`
	// ImageParts is how many more files come last, in which the root image goes on.
	// They are a layerdata.Parts, of which MappedParts and ImageName are other fields.
	ImageParts  int    `json:"image_parts,omitempty"`
	MappedParts []int  `json:"mapped_parts,omitempty"`
	ImageName   string `json:"image_name,omitempty"`
	// ReportsReads asks for a layerdata.ReadReporter.
	ReportsReads bool  `json:"reports_reads,omitempty"`
	GPUs         *GPUs `json:"gpus,omitempty"`
	// IsCopy has a Restore wipe the pages that are marked MADV_WIPEONFORK.
	IsCopy bool `json:"is_copy,omitempty"`
	// Helper has a microVM boot with no agent, for OpManifest.
	Helper bool `json:"helper,omitempty"`
	// For Boot and Resize.
	DiskBytes uint64 `json:"disk_bytes,omitempty"`
	// MaxFiles is how many the guest's kernel may keep in memory.
	MaxFiles uint64 `json:"max_files,omitempty"`
	// For Boot, Restore and Resize. A vmm reads it only for a Resize.
	CPUs int `json:"cpus,omitempty"`
	// For Mount.
	Mounts []Mount `json:"mounts,omitempty"`
	// For Save. Stay keeps the guest stopped until Continue.
	Stay bool `json:"stay,omitempty"`
}

// SentryReply answers the request with the same Serial. A new server may find
// replies that were meant for the one before it.
type SentryReply struct {
	Serial uint64 `json:"serial"`
	Error  string `json:"error,omitempty"`

	// For Save.
	Layers []Layer `json:"layers,omitempty"`
	// For Measure.
	Used Used `json:"used,omitzero"`
}
