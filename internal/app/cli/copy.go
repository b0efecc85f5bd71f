package cli

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"ramet/internal/sys/safetar"
	ramet "ramet/sdk/go"
)

// remote splits SANDBOX:PATH. A local name with a colon is written with a slash before it.
func remote(name string) (id, path string, ok bool) {
	id, path, ok = strings.Cut(name, ":")
	if path == "" {
		path = "."
	}
	return id, path, ok && id != "" && !strings.ContainsAny(id, `/\`) && filepath.VolumeName(name) == ""
}

func (a *app) copyCommand() *cobra.Command {
	var user string
	command := &cobra.Command{
		Use: "cp SOURCE TARGET", Short: "Copy a file or a directory into or out of a sandbox", Args: arguments(2, 2),
		Long: "Copy a file or a directory into or out of a sandbox. One side is SANDBOX:PATH or @VOLUME:PATH,\n" +
			"and the other a local path, or - for a file on standard input or output.\n\n" +
			"As with cp -r, a source goes into a target that is a directory already.\nWrite DIR/. to copy only what is in DIR.",
		RunE: action(func(ctx context.Context, args []string) error {
			fromID, from, isDownload := remote(args[0])
			toID, to, isUpload := remote(args[1])
			switch {
			case isDownload == isUpload:
				return errors.New("write exactly one of the two as SANDBOX:PATH")
			case isUpload:
				return upload(ctx, a.filesOf(toID, user), args[0], to)
			}
			return download(ctx, a.filesOf(fromID, user), from, args[1])
		}),
	}
	command.Flags().StringVarP(&user, "user", "u", "", "whose permissions apply in the sandbox (default user)")
	return command
}

// filesOf takes a sandbox, or @ and a volume.
func (a *app) filesOf(owner, user string) ramet.Files {
	if volume, is := strings.CutPrefix(owner, "@"); is {
		return a.client.VolumeFiles(volume).As(user)
	}
	return a.client.Sandbox(owner).Files().As(user)
}

// within returns the name that a source takes inside a target directory.
func within(source string) string {
	if base := path.Base(filepath.ToSlash(source)); base != ".." && base != "/" && base != "~" {
		return base
	}
	return "."
}

// isDirectory follows a link, which Stat does not.
func isDirectory(ctx context.Context, files ramet.Files, name string) (ramet.File, bool, error) {
	file, err := files.Stat(ctx, name)
	for hops := 0; err == nil && file.Type == "symlink" && hops < 40; hops++ {
		if name = file.Target; !path.IsAbs(name) {
			name = path.Join(path.Dir(file.Path), name)
		}
		file, err = files.Stat(ctx, name)
	}
	return file, file.Type == "directory", err
}

func upload(ctx context.Context, files ramet.Files, source, target string) error {
	if source == "-" {
		_, err := files.Upload(ctx, target, os.Stdin, 0)
		return err
	}
	file, err := os.Open(source)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if _, into, _ := isDirectory(ctx, files, target); into || strings.HasSuffix(target, "/") {
		target = path.Join(target, within(source))
	}
	if !info.IsDir() {
		_, err := files.Upload(ctx, target, file, info.Mode().Perm())
		return err
	}
	packed, packer := io.Pipe()
	failure := make(chan error, 1)
	go func() {
		err := safetar.Pack(packer, source)
		failure <- err
		packer.CloseWithError(err)
	}()
	tree, err := safetar.WithTop(info.Mode(), info.ModTime(), packed)
	if err == nil {
		_, err = files.UploadTar(ctx, target, tree)
	}
	_ = packed.Close()
	if local := <-failure; local != nil && !errors.Is(local, io.ErrClosedPipe) {
		return local
	}
	return err
}

// download takes the local name from the arguments, never from the sandbox.
func download(ctx context.Context, files ramet.Files, source, target string) error {
	file, directory, err := isDirectory(ctx, files, source)
	if err != nil {
		return err
	}
	if info, err := os.Stat(target); target != "-" && ((err == nil && info.IsDir()) || strings.HasSuffix(target, "/")) {
		target = filepath.Join(target, within(source))
	}
	var data io.ReadCloser
	if directory {
		data, err = files.DownloadTar(ctx, source)
	} else {
		data, err = files.Open(ctx, source, 0)
	}
	if err != nil {
		return err
	}
	defer data.Close()
	mode := modeOf(file)
	switch {
	case target == "-":
		_, err = io.Copy(os.Stdout, data)
		return err
	case directory:
		tree, err := safetar.WithTop(mode, file.ModifiedAt, data)
		if err != nil {
			return err
		}
		return safetar.Unpack(tree, target)
	}
	if old, err := os.Stat(target); err == nil {
		mode = old.Mode() // as cp does
	}
	return saveFile(data, target, mode.Perm())
}

func modeOf(file ramet.File) os.FileMode {
	bits, _ := strconv.ParseInt(file.Mode, 8, 32)
	return (&tar.Header{Mode: bits}).FileInfo().Mode()
}

// openInput takes - for the standard input.
func openInput(name string) (*os.File, error) {
	if name == "-" {
		return os.Stdin, nil
	}
	return os.Open(name)
}
