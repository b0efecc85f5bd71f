package layerdata

import (
	"errors"
	"io"
	"os"
	"slices"
)

// Parts are the open files in which an image goes on after its head. They are passed from the server to a sentry or a vmm.
type Parts struct {
	// Files has a file for each part. If any part is a map, the files of the project's Content follow.
	Files []*os.File
	// Mapped has the indexes of the parts that are maps.
	Mapped []int
	// Image is the image's name.
	Image string
	// Reporter is nil unless the reads are to be reported.
	Reporter *ReadReporter
}

// Split returns the parts' own files, and the content unless no part is a map.
func (p Parts) Split() ([]*os.File, *Content, error) {
	if len(p.Mapped) == 0 {
		return p.Files, nil, nil
	}
	own := len(p.Files) - ContentFiles
	if own < 0 {
		return nil, nil, errors.New("an image lacks the files of its content")
	}
	return p.Files[:own], ContentOf(p.Files[own:]), nil
}

// IsMap reports whether the part with an index is a map.
func (p Parts) IsMap(index int) bool { return slices.Contains(p.Mapped, index) }

// After returns the bytes of the image that has a head and these parts. It borrows the files.
func (p Parts) After(head *os.File) (Joined, error) {
	files, content, err := p.Split()
	if err != nil {
		return nil, err
	}
	first, err := sectionOf(head)
	if err != nil {
		return nil, err
	}
	joined := Joined{first}
	for i, file := range files {
		section, err := p.section(i, file, content)
		if err != nil {
			return nil, err
		}
		joined = append(joined, section)
	}
	return joined, nil
}

func (p Parts) section(index int, file *os.File, content *Content) (*io.SectionReader, error) {
	if !p.IsMap(index) {
		return sectionOf(file)
	}
	layerMap, err := ReadMap(file)
	if err != nil {
		return nil, err
	}
	return io.NewSectionReader(p.Layer(layerMap, content), 0, layerMap.Size()), nil
}

// Layer returns the reader of a part that is a map.
func (p Parts) Layer(layerMap *Map, content *Content) *Layer {
	return &Layer{Map: layerMap, Content: content, Image: p.Image, Reporter: p.Reporter}
}

func sectionOf(file *os.File) (*io.SectionReader, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	return io.NewSectionReader(file, 0, info.Size()), nil
}
