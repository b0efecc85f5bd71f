package cli

import (
	"fmt"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// readDockerfile returns a file's text in UTF-8, which is all that a request can carry.
// It takes UTF-16 too, in which Windows PowerShell writes files.
func readDockerfile(name string) (string, error) {
	content, err := os.ReadFile(name)
	if err != nil {
		return "", err
	}
	content, _, err = transform.Bytes(unicode.BOMOverride(encoding.Nop.NewDecoder()), content)
	if err != nil {
		return "", fmt.Errorf("%s: %w", name, err)
	}
	if len(content) == 0 {
		return "", fmt.Errorf("%s is empty", name)
	}
	text := string(content)
	for i, line := range strings.Split(text, "\n") {
		isComment := strings.HasPrefix(strings.TrimSpace(line), "#")
		if !isComment && !utf8.ValidString(line) {
			return "", fmt.Errorf("%s: line %d is not in UTF-8; save the file in that encoding", name, i+1)
		}
	}
	return text, nil
}

// parseContexts reads the values of --build-context.
func parseContexts(settings []string) (map[string]string, error) {
	contexts := make(map[string]string)
	for _, setting := range settings {
		name, source, _ := strings.Cut(setting, "=")
		if name == "" || source == "" {
			return nil, fmt.Errorf("--build-context: %q is not NAME=SOURCE", setting)
		}
		contexts[name] = source
	}
	return contexts, nil
}

// imagesAmong returns the images that named contexts take from registries.
func imagesAmong(contexts map[string]string) []string {
	var images []string
	for _, source := range contexts {
		if image, isImage := strings.CutPrefix(source, "docker-image://"); isImage {
			images = append(images, image)
		}
	}
	return images
}
