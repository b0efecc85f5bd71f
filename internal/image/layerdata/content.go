package layerdata

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// MapExtension is that of a layer's map, in the directory of images.
const MapExtension = ".map"

// ContentRoot is the directory, within that of images, that has a directory of content for each project.
const ContentRoot = "content"

// These are the files that readers use in a project's directory of content.
const (
	// DataFile is sparse, and has each distinct content once.
	DataFile = "data"
	// StatesFile has a State for each block of DataFile.
	StatesFile = "states"
	// RequestsFile is a FIFO that carries each Request.
	RequestsFile = "requests"
)

// ContentDir returns the directory of content for a scope, or for any name that begins with that scope.
func ContentDir(imagesDir, name string) string {
	scope, _, _ := strings.Cut(name, "-")
	return filepath.Join(imagesDir, ContentRoot, scope)
}

// Content is a reader's end of a project's directory of content.
type Content struct {
	Data     *os.File
	States   States
	Requests *os.File
}

// ContentFiles is how many files a Content has.
const ContentFiles = 3

// OpenContent opens the files so that their holder can change nothing, and can read no other's requests.
func OpenContent(dir string) (*Content, error) {
	data, dataErr := os.Open(filepath.Join(dir, DataFile))
	states, statesErr := os.Open(filepath.Join(dir, StatesFile))
	requests, requestsErr := openToWrite(filepath.Join(dir, RequestsFile))
	content := &Content{Data: data, States: States{states}, Requests: requests}
	if err := errors.Join(dataErr, statesErr, requestsErr); err != nil {
		content.Close()
		return nil, err
	}
	return content, nil
}

// openToWrite opens a FIFO that may have no reader yet. Writes to it never block.
func openToWrite(fifo string) (*os.File, error) {
	reader, err := unix.Open(fifo, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: fifo, Err: err}
	}
	defer unix.Close(reader)
	writer, err := unix.Open(fifo, unix.O_WRONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: fifo, Err: err}
	}
	return os.NewFile(uintptr(writer), fifo), nil
}

// Files returns the files in the order in which they are passed to another process.
func (c *Content) Files() []*os.File { return []*os.File{c.Data, c.States.File, c.Requests} }

// ContentOf reverses Content.Files.
func ContentOf(files []*os.File) *Content {
	return &Content{Data: files[0], States: States{files[1]}, Requests: files[2]}
}

// Close closes the files.
func (c *Content) Close() {
	for _, file := range c.Files() {
		_ = file.Close() // None has anything to write back.
	}
}
