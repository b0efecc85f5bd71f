package cli

import (
	"archive/tar"
	"cmp"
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

func copyCommand(a *app) *cobra.Command {
	var user string
	command := &cobra.Command{
		Use:   "cp SOURCE TARGET",
		Short: "Copy a file or a directory into or out of a sandbox",
		Args:  arguments(2, 2),
		Long: "Copy a file or a directory into or out of a sandbox. One side is SANDBOX:PATH or @VOLUME:PATH.\n" +
			"The other side is a local path, or - for a file on standard input or output.\n\n" +
			"As with cp -r, a source goes into a target that is a directory already.\nWrite DIR/. to copy only what is in DIR.",
		RunE: action(func(ctx context.Context, args []string) error {
			fromOwner, from, isDownload := splitRemote(args[0])
			toOwner, to, isUpload := splitRemote(args[1])
			switch {
			case isDownload == isUpload:
				return errors.New("write exactly one of the two as SANDBOX:PATH")
			case isUpload:
				return upload(ctx, a.filesOf(toOwner, user), args[0], to)
			}
			return download(ctx, a.filesOf(fromOwner, user), from, args[1])
		}),
	}
	command.Flags().StringVarP(&user, "user", "u", "", "the user whose permissions apply in the sandbox (default user)")
	return command
}

// splitRemote splits SANDBOX:PATH or @VOLUME:PATH. A local name that has a colon is written with a slash before the colon.
func splitRemote(name string) (owner, path string, isRemote bool) {
	owner, path, hasColon := strings.Cut(name, ":")
	isLocal := !hasColon || owner == "" || strings.ContainsAny(owner, `/\`) || filepath.VolumeName(name) != ""
	return owner, cmp.Or(path, "."), !isLocal
}

// filesOf returns the files of a sandbox, or those of a volume if owner begins with @.
func (a *app) filesOf(owner, user string) ramet.Files {
	if volume, isVolume := strings.CutPrefix(owner, "@"); isVolume {
		return a.client.VolumeFiles(volume).As(user)
	}
	return a.client.Sandbox(owner).Files().As(user)
}

// nameInDirectory returns the name that a source takes inside a target directory.
func nameInDirectory(source string) string {
	base := path.Base(filepath.ToSlash(source))
	if base == ".." || base == "/" || base == "~" {
		return "."
	}
	return base
}

// statFollowing describes a remote file. Unlike Files.Stat, it follows symbolic links.
func statFollowing(ctx context.Context, files ramet.Files, name string) (ramet.File, error) {
	const maxLinks = 40
	for links := 0; ; links++ {
		file, err := files.Stat(ctx, name)
		if err != nil || file.Type != "symlink" || links == maxLinks {
			return file, err
		}
		name = file.Target
		if !path.IsAbs(name) {
			name = path.Join(path.Dir(file.Path), name)
		}
	}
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
	existing, _ := statFollowing(ctx, files, target) // The target need not exist.
	if existing.Type == "directory" || strings.HasSuffix(target, "/") {
		target = path.Join(target, nameInDirectory(source))
	}
	if info.IsDir() {
		return uploadDirectory(ctx, files, source, info, target)
	}
	_, err = files.Upload(ctx, target, file, info.Mode().Perm())
	return err
}

func uploadDirectory(ctx context.Context, files ramet.Files, source string, info os.FileInfo, target string) error {
	reader, writer := io.Pipe()
	packed := make(chan error, 1)
	go func() {
		err := safetar.Pack(writer, source)
		packed <- err
		writer.CloseWithError(err)
	}()
	tree, err := safetar.WithTop(info.Mode(), info.ModTime(), reader)
	if err == nil {
		_, err = files.UploadTar(ctx, target, tree)
	}
	_ = reader.Close()
	// A failure to read the directory is the cause of the upload's failure, and says more.
	packErr := <-packed
	if packErr != nil && !errors.Is(packErr, io.ErrClosedPipe) {
		return packErr
	}
	return err
}

// download takes the local name from the arguments, and never from the sandbox.
func download(ctx context.Context, files ramet.Files, source, target string) error {
	file, err := statFollowing(ctx, files, source)
	if err != nil {
		return err
	}
	if target != "-" && (isLocalDirectory(target) || strings.HasSuffix(target, "/")) {
		target = filepath.Join(target, nameInDirectory(source))
	}
	isDirectory := file.Type == "directory"
	var data io.ReadCloser
	if isDirectory {
		data, err = files.DownloadTar(ctx, source)
	} else {
		data, err = files.Open(ctx, source, 0)
	}
	if err != nil {
		return err
	}
	defer data.Close()

	if target == "-" {
		_, err = io.Copy(os.Stdout, data)
		return err
	}
	mode := modeOf(file)
	if isDirectory {
		tree, err := safetar.WithTop(mode, file.ModifiedAt, data)
		if err != nil {
			return err
		}
		return safetar.Unpack(tree, target)
	}
	// As with cp, a file that is replaced keeps its mode.
	if old, err := os.Stat(target); err == nil {
		mode = old.Mode()
	}
	return saveFile(data, target, mode.Perm())
}

func isLocalDirectory(name string) bool {
	info, err := os.Stat(name)
	return err == nil && info.IsDir()
}

func modeOf(file ramet.File) os.FileMode {
	bits, _ := strconv.ParseInt(file.Mode, 8, 32)
	return (&tar.Header{Mode: bits}).FileInfo().Mode()
}
