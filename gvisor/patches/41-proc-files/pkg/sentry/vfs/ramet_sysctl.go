package vfs

// MaxQueuedInotifyEvents is shown in /proc/sys/fs/inotify.
const MaxQueuedInotifyEvents = maxQueuedEvents
