package erofs

// IsInImage is for memmap.IsInImage.
func (*inode) IsInImage() bool { return true }
