package tmpfs

// SoleAttributes returns a file's mode and owner. isSole says that the file has one name, no ACL and no holder but the caller,
// so that nothing can change these except through the caller's reference.
func (d *dentry) SoleAttributes() (mode, uid, gid uint32, isSole bool) {
	const nameAndCaller = 2
	i := d.inode
	// This comes first, since another holder could change the file until it lets go.
	if i.nlink.Load() != 1 || i.refs.ReadRefs() != nameAndCaller {
		return 0, 0, 0, false
	}
	return i.mode.Load(), i.uid.Load(), i.gid.Load(), i.accessACL.Load() == nil
}
