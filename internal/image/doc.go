// Package image has no code of its own. Its packages make and keep the root file systems of sandboxes:
//
//   - builtin builds the server's own images, and defines how the files of any image are named.
//   - layerdata reads a layer's data, and contentstore writes it so that a project has each distinct content once.
//   - layer unpacks a tar into a layer, and merges layers into an EROFS image.
//   - imagecache keeps the projects' layers and images on the disk. It pulls and evicts them.
//   - template builds a project's templates from Dockerfiles, and keeps their names.
//
// Each package uses only those above it in this list.
package image
