// Package hostfile has the operations on the host's files that several packages share: files without a name,
// trees of hard links, and writes that survive a power cut.
package hostfile
