package memmap

// IsInImage reports whether m is a file of a read-only image. Unless it must be fetched, translating one only computes offsets.
func IsInImage(m Mappable) bool {
	file, ok := m.(interface{ IsInImage() bool })
	return ok && file.IsInImage()
}
