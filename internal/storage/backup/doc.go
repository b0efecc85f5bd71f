// Package backup writes a running server's data directory as one stream, and makes a data directory from that again.
//
// Source.Take decides what a backup holds, Writer encodes it, and Restore decodes it. A fleet also moves
// volumes between nodes in this format, through PackVolumes.
//
// The stream is a tar under zstd. Its first entry gives the version, and its last says that it is whole.
// A regular file's entry is empty, and gives the file's size in a PAX record. The entries after it, each
// named @OFFSET, hold the runs of the file that are not zeros. A later run replaces an earlier one.
package backup
