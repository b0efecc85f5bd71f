// Package chunkstore stores files in an object store, as compressed and encrypted chunks.
// Packages archive and sharedstore are built on it, and each keeps its own records of which chunks make up a file.
//
// A file is cut into chunks by its content. Each chunk is compressed, encrypted with a key of the file's project,
// and stored under a name that comes from the content and that key. So a project stores equal data once,
// and projects share nothing.
//
// # Adding an object store
//
// Implement [ObjectStore] in a file beside objectstore_directory.go and objectstore_s3.go, give it a scheme
// in [OpenObjectStore], and add it to the table in objectstore_test.go.
// For a fleet to use it, also let the scheme pass the check of --bucket in package cli.
package chunkstore
