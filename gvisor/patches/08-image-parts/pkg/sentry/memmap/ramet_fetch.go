package memmap

// MustFetch reports whether translating a range would wait for an image's data. Nothing maps such a range ahead of its use.
func MustFetch(m Mappable, mr MappableRange) bool {
	file, ok := m.(interface{ MustFetch(MappableRange) bool })
	return ok && file.MustFetch(mr)
}
