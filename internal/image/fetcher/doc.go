// Package fetcher is the process that downloads the data of lazy layers as it is read, and the server's handle on that process.
//
// Readers write their requests to their project's FIFO, as package layerdata describes. The fetcher finds the chunks in the
// layer's list, downloads and checks them, and fills the blocks. It needs no database, and it outlives the server.
// It keeps nothing that a reader waits for, so each new server simply replaces it.
//
// A request passes through these files:
//
//   - project.go reads a FIFO, whose writers may be hostile, and layers.go keeps that project's layers open.
//   - readahead.go picks the chunks that are likely to be read next, and spares.go keeps the less likely ones in memory.
//   - queue.go joins the requests for a chunk, and divides the downloads among the projects.
//   - job.go fetches one chunk, for which download.go repeats and hedges the requests to the store.
//   - failure.go leaves the cause of a failure on the disk for explain.go, and report.go tells the server what has happened.
//
// process.go runs in the server, and main.go is where the fetcher begins.
package fetcher

// ListExtension is that of a lazy layer's list of chunks, in the directory of images.
// The file is a chunkstore.StoredFile, sealed under the layer's name.
const ListExtension = ".chunks"
