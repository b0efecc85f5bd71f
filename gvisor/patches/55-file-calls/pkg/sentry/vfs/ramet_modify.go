package vfs

// Modify runs a change to a file on mnt, or returns EROFS if mnt is read-only.
// The mount cannot become read-only during the change.
func (mnt *Mount) Modify(change func() error) error {
	if err := mnt.CheckBeginWrite(); err != nil {
		return err
	}
	defer mnt.EndWrite()
	return change()
}
