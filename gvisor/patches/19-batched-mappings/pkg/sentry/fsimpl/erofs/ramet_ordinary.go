package erofs

// IsOrdinaryFile tells the platform that an image is not a device.
func (mf *imageMemmapFile) IsOrdinaryFile() {}
