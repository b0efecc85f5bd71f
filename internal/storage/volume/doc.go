// Package volume owns the file systems that outlive sandboxes, and that several sandboxes can mount at once.
//
// A volume is a directory on the host, which the type folder stands for. It is reached in two ways:
//
//   - A guest's kernel sends the requests of package calls, which a session checks and carries out.
//   - The API uses Files, which needs no sandbox.
//
// Both ways change a volume under its folder's lock, which keeps the count of its size exact.
// A change first marks what it concerns in the folder's sharedTables, by which guests check what they have cached.
// Its notices then become the events of inotify for the other machines that watch the volume.
// No symbolic link is ever followed on the host.
//
// Lock order: Service.changing, folder.syncing, folder.mu, and then either Service.mu, session.pinnedMu, feed.mu or openFiles.mu. The last is leases.mu.
package volume
