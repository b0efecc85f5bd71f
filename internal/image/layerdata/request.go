package layerdata

import (
	"fmt"
	"strconv"
	"strings"
)

// Limits on a request.
const (
	MaxRequestLength    = 8 << 20
	MaxRequestLineBytes = 512
	maxOffset           = 1 << 32 * BlockSize
)

// noImage stands in a line for an empty Request.Image.
const noImage = "-"

// Request asks for a range of a lazy layer. Its writer may be hostile.
type Request struct {
	// Image is the image that a sandbox runs. It is empty if the server reads for itself.
	Image string
	Layer string
	// Offset and Length are multiples of BlockSize.
	Offset, Length int64
}

// Line encodes a request. It begins with a newline too, so that an unfinished line of another writer cannot spoil it.
func (r Request) Line() []byte {
	image := r.Image
	if image == "" {
		image = noImage
	}
	return fmt.Appendf(nil, "\n%s %s %d %d\n", image, r.Layer, r.Offset, r.Length)
}

// ParseRequest reports whether a line, without its newline, is a request. The request's names are safe as names of files.
func ParseRequest(line string) (_ Request, isValid bool) {
	fields := strings.Split(line, " ")
	if len(fields) != 4 || !IsName(fields[0]) || !IsName(fields[1]) {
		return Request{}, false
	}
	offset, isValidOffset := parseBlocks(fields[2], maxOffset)
	length, isValidLength := parseBlocks(fields[3], MaxRequestLength)
	if !isValidOffset || !isValidLength || length == 0 {
		return Request{}, false
	}
	request := Request{Image: fields[0], Layer: fields[1], Offset: offset, Length: length}
	if request.Image == noImage {
		request.Image = ""
	}
	return request, true
}

// IsName reports whether a name can be that of an image or a layer. Such a name is safe as the name of a file.
func IsName(name string) bool {
	isForeign := func(r rune) bool { return !strings.ContainsRune("abcdefghijklmnopqrstuvwxyz0123456789-._", r) }
	return name != "" && len(name) <= maxNameBytes && name[0] != '.' && !strings.ContainsFunc(name, isForeign)
}

func parseBlocks(text string, limit int64) (bytes int64, isValid bool) {
	bytes, err := strconv.ParseInt(text, 10, 64)
	return bytes, err == nil && bytes >= 0 && bytes <= limit && bytes%BlockSize == 0
}
