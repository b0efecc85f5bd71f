package mcp

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"path"

	ramet "ramet/sdk/go"
)

const maxEditedBytes = 4 << 20

type atPath struct {
	Path string `json:"path" jsonschema:"Absolute, or from the home directory."`
}

type encoded struct {
	Encoding string `json:"encoding,omitempty" jsonschema:"text (the default), or base64 for exact bytes."`
}

func (in encoded) isBase64() (bool, error) {
	switch in.Encoding {
	case "", "text", "utf-8", "utf8":
		return false, nil
	case "base64":
		return true, nil
	}
	return false, errors.New("encoding: must be text or base64")
}

type readInput struct {
	atPath
	Offset int64 `json:"offset,omitempty" jsonschema:"The byte (not the line) at which to begin. An answer that is cut gives the next one."`
	encoded
	inSandbox
}

type writeInput struct {
	atPath
	Content string `json:"content" jsonschema:"The file's whole content."`
	encoded
	inSandbox
}

type editInput struct {
	atPath
	OldText    string `json:"old_text" jsonschema:"The exact text to replace, white space included."`
	NewText    string `json:"new_text" jsonschema:"The text to put in its place."`
	ReplaceAll bool   `json:"replace_all,omitempty" jsonschema:"Replace every occurrence. Otherwise there must be exactly one."`
	inSandbox
}

func (t toolbox) addFiles() {
	addSandboxTool(t, "read_file", "Read a file", looks,
		"Read a file in a sandbox, or list a directory. A PNG, JPEG, GIF or WebP file comes back as an image. A long file comes in parts.", readFile)
	addSandboxTool(t, "write_file", "Write a file", replaces, "Make or replace a file in a sandbox. Missing directories are made too.", writeFile)
	addSandboxTool(t, "edit_file", "Edit a file", replaces, "Replace a piece of text in a sandbox's file, and leave the rest as it is.", t.editFile)
}

// readUpTo returns one byte more than most if the file goes on.
func readUpTo(ctx context.Context, sandbox *ramet.Sandbox, name string, offset, most int64, a *answer) ([]byte, error) {
	if err := a.memory.Await(ctx, most); err != nil {
		return nil, err
	}
	file, err := sandbox.Files().Open(ctx, name, offset)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, most+1))
}

func readFile(ctx context.Context, sandbox *ramet.Sandbox, in readInput, a *answer) error {
	exact, err := in.isBase64()
	if err != nil {
		return err
	}
	if in.Offset < 0 {
		return errNegativeOffset
	}
	data, err := readUpTo(ctx, sandbox, in.Path, in.Offset, pageBytes, a)
	if ramet.Is(err, ramet.InvalidArgument) {
		files, listErr := sandbox.Files().List(ctx, in.Path, false)
		if listErr == nil {
			return listDirectory(files, in.Offset, a)
		}
		if !ramet.Is(listErr, ramet.InvalidArgument) { // Otherwise it is no directory either, and the first error says more.
			return listErr
		}
	}
	switch {
	case err != nil:
		return err
	case len(data) == 0 && in.Offset > 0:
		return fmt.Errorf("offset: the file ends before byte %d", in.Offset)
	case len(data) == 0:
		a.note("The file is empty.")
	case exact:
		const most = pageBytes / 4 * 3
		a.line("%s", base64.StdEncoding.EncodeToString(data[:min(len(data), most)]))
		if len(data) > most {
			a.noteMore(in.Offset + most)
		}
	case in.Offset == 0 && beginsAsImage(data):
		return readImage(ctx, sandbox, in.Path, a)
	case in.Offset == 0 && bytes.IndexByte(data, 0) >= 0:
		return fmt.Errorf("%s is binary; look into it with run_command, or read it with the encoding base64", in.Path)
	default:
		a.page(data, in.Offset)
	}
	return nil
}

func readImage(ctx context.Context, sandbox *ramet.Sandbox, name string, a *answer) error {
	data, err := readUpTo(ctx, sandbox, name, 0, maxImageBytes, a)
	if err != nil {
		return err
	}
	image, err := asImage(data)
	if err != nil {
		return fmt.Errorf("%s cannot be shown as an image: %w", name, err)
	}
	a.note("%s, %d bytes", image.MIMEType, len(data))
	a.images = append(a.images, image)
	return nil
}

func listDirectory(files []ramet.File, offset int64, a *answer) error {
	if len(files) == 0 {
		a.note("The directory is empty.")
	}
	var list []byte
	for _, file := range files {
		suffix := typeSuffix(file.Type, file.Target)
		if file.Type == "file" {
			suffix = fmt.Sprintf(" (%d bytes)", file.Size)
		}
		list = fmt.Appendf(list, "%s%s\n", path.Base(file.Path), suffix)
	}
	return a.pageOf(list, offset)
}

// typeSuffix marks the name of a directory or a link, as ls does.
func typeSuffix(fileType, target string) string {
	switch fileType {
	case "directory":
		return "/"
	case "symlink":
		return " -> " + target
	}
	return ""
}

func writeFile(ctx context.Context, sandbox *ramet.Sandbox, in writeInput, a *answer) error {
	exact, err := in.isBase64()
	if err != nil {
		return err
	}
	data := []byte(in.Content)
	if exact {
		data, err = base64.StdEncoding.DecodeString(in.Content)
		if err != nil {
			return fmt.Errorf("content: %w", err)
		}
	}
	file, err := sandbox.Files().Write(ctx, in.Path, data)
	if err != nil {
		return err
	}
	a.line("Wrote %d bytes to %s.", len(data), file.Path)
	return nil
}

func (t toolbox) editFile(ctx context.Context, sandbox *ramet.Sandbox, in editInput, a *answer) error {
	if in.OldText == "" {
		return errors.New("old_text: must not be empty; write_file makes a new file")
	}
	// Of two edits of a file at once, one would be lost. One lock serves all files, since a file has many names.
	if err := t.editing.Acquire(ctx, 1); err != nil {
		return err
	}
	defer t.editing.Release(1)
	data, err := readUpTo(ctx, sandbox, in.Path, 0, maxEditedBytes, a)
	if err != nil {
		return err
	}
	count := bytes.Count(data, []byte(in.OldText))
	editedSize := len(data) + count*(len(in.NewText)-len(in.OldText))
	switch {
	case max(len(data), editedSize) > maxEditedBytes:
		return fmt.Errorf("%s is, or would be, past the limit of %d bytes for an edit; use run_command", in.Path, maxEditedBytes)
	case count == 0:
		return fmt.Errorf("old_text: is not in %s; it must match exactly, white space included", in.Path)
	case count > 1 && !in.ReplaceAll:
		return fmt.Errorf("old_text: occurs %d times in %s; give more of the text around it, or set replace_all", count, in.Path)
	}
	file, err := sandbox.Files().Write(ctx, in.Path, bytes.ReplaceAll(data, []byte(in.OldText), []byte(in.NewText)))
	if err != nil {
		return err
	}
	a.line("Edited %s; replacements: %d.", file.Path, count)
	return nil
}
