package mcp

import (
	"bytes"
	"errors"
	"fmt"
	"image"
	"image/gif"
	"image/jpeg"
	"image/png"
	"io"
	"net/http"

	protocol "github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/image/webp"
)

const (
	// maxImageBytes keeps an answer under the 1 MiB that the official Python client takes over HTTP.
	maxImageBytes = 640 << 10
	// A model's API refuses a larger or damaged image, and with it every later turn of the conversation.
	maxImageSide = 8000
)

// imageHeaders has the formats that models take.
var imageHeaders = map[string]func(io.Reader) (image.Config, error){
	"image/png": png.DecodeConfig, "image/jpeg": jpeg.DecodeConfig, "image/gif": gif.DecodeConfig, "image/webp": webp.DecodeConfig,
}

func beginsAsImage(data []byte) bool { return imageHeaders[http.DetectContentType(data)] != nil }

func asImage(data []byte) (*protocol.ImageContent, error) {
	if !beginsAsImage(data) {
		return nil, errors.New("it is not PNG, JPEG, GIF or WebP")
	}
	if len(data) > maxImageBytes {
		return nil, fmt.Errorf("it has more than %d bytes; make a smaller copy, for example as JPEG", maxImageBytes)
	}
	mediaType := http.DetectContentType(data)
	header, err := imageHeaders[mediaType](bytes.NewReader(data))
	if err != nil {
		return nil, fmt.Errorf("it is damaged: %w", err)
	}
	if max(header.Width, header.Height) > maxImageSide {
		return nil, fmt.Errorf("it has more than %d pixels on a side; make a smaller copy", maxImageSide)
	}
	return &protocol.ImageContent{MIMEType: mediaType, Data: data}, nil
}
