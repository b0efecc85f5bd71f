package memmap

// IsOrdinary reports whether f is known not to be a device, so that it does not matter when it is mapped, or in which parts.
func IsOrdinary(f File) bool {
	_, isOrdinary := f.(interface{ IsOrdinaryFile() })
	return isOrdinary
}
