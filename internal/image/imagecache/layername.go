package imagecache

import "ramet/internal/image/layer"

// xattrsSuffix ends the name of a layer that has extended attributes.
//
// Release 0.1.0 dropped the attributes, and named every layer by its tar's digest alone. A name must stand for the
// same bytes on every node and in every release, since saved kernels hold offsets into the images that are made of it.
const xattrsSuffix = "_xattrs"

// layerNames returns the names that the layer of a tar with some SHA-256 can have. If both exist, the first is the right one.
func (p *PinSet) layerNames(digest string) []string {
	return []string{p.scoped(digest) + xattrsSuffix, p.scoped(digest)}
}

func (p *PinSet) nameOfLayer(unpacked layer.Unpacked) string {
	if unpacked.HasXattrs {
		return p.scoped(unpacked.Digest) + xattrsSuffix
	}
	return p.scoped(unpacked.Digest)
}
