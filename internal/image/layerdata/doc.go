// Package layerdata reads the data of an image's layers, in the server, in a sentry and in a vmm.
//
// A layer's data is its files' contents, each at a multiple of BlockSize. It is stored in one of two forms:
//
//   - A built-in image, or a layer that version 0.1 stored, is one plain file.
//   - Any other layer is a Map into its project's Content, where package contentstore keeps each distinct content once.
//
// A map is whole if all its data was on the disk when it was written, and lazy otherwise. A reader of a lazy layer
// looks at each block's State first. For an absent block it writes a Request to a FIFO, and waits for the state to change.
// A Filler, in the process that reads the FIFO, stores the block. They share only files, so either can restart at any time.
package layerdata

// BlockSize is the unit in which data is placed and fetched.
const BlockSize = 4096

// BlocksFor returns how many blocks some bytes take.
func BlocksFor(bytes int64) int64 { return (bytes + BlockSize - 1) / BlockSize }
