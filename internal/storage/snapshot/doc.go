// Package snapshot owns the form in which saved machines lie on disk, across restarts and reboots.
//
// Each snapshot is a directory with a description, and the immutable, sparse files that the description
// lists with their checksums. Snapshots share a file through hard links, so the file system frees it with its last user.
//
//   - Directory stores, opens, exports, imports and removes snapshots.
//   - Stored is one snapshot. Its files can be taken away and put back, which packages archive and sharedstore do.
//   - A Listing gives the files that a sandbox has changed, from a manifest of format 1 or a disk of format 2.
//   - Upgrade converts a disk from format 1 to format 2, which package diskmeta defines.
package snapshot
