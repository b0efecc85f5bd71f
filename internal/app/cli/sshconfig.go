package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"ramet/internal/app/sshconfig"
)

func sshConfigCommand(a *app) *cobra.Command {
	var install bool
	command := &cobra.Command{
		Use:                   "ssh-config [--install [FILE]]",
		Short:                 "Make an entry for ssh's configuration, which lets you connect to SANDBOX" + sshconfig.Suffix,
		Args:                  arguments(0, 1),
		Example:               "  ramet ssh-config --install",
		DisableFlagsInUseLine: true,
	}
	command.Long = command.Short + ".\n\nssh takes the first value that it reads, so the entry goes before the settings for all hosts.\nIt goes there even when the output is appended to a configuration with >>."
	command.Flags().BoolVar(&install, "install", false, "put the entry into FILE (default ~/.ssh/config), in place of an earlier entry")
	command.RunE = action(func(ctx context.Context, args []string) error {
		if len(args) > 0 && !install {
			return usageError(command)
		}
		options, err := a.sshOptions()
		if err != nil {
			return err
		}
		options = append(options, "User user")
		switch {
		case len(args) > 0:
			return installSSHEntry(ctx, args[0], options)
		case install:
			return installSSHEntry(ctx, usualSSHConfig(), options)
		}
		return printSSHEntry(ctx, options)
	})
	return command
}

func usualSSHConfig() string {
	home, _ := os.UserHomeDir() // sshOptions has failed without one.
	return filepath.Join(home, ".ssh", "config")
}

func installSSHEntry(ctx context.Context, name string, options []string) error {
	if resolved, err := filepath.EvalSymlinks(name); err == nil {
		name = resolved // It is often a link into a repository of such files.
	}
	old, err := os.ReadFile(name)
	if errors.Is(err, fs.ErrNotExist) {
		err = os.MkdirAll(filepath.Dir(name), 0o700)
	}
	if err != nil {
		return err
	}
	merged, err := sshconfig.WithEntry(ctx, string(old), options)
	if err != nil {
		return fmt.Errorf("%s is unchanged: %w", name, err)
	}
	return saveFile(strings.NewReader(merged), name, privateMode)
}

// printSSHEntry prints the entry. If the output is appended to a configuration, it puts the entry at the place in that file where it works.
func printSSHEntry(ctx context.Context, options []string) error {
	name := outputFile()
	old, _ := os.ReadFile(name) // The output may be no file.
	if len(old) > 0 {
		merged, err := sshconfig.WithEntry(ctx, string(old), options)
		if err == nil {
			return rewriteOutput(name, string(old), merged)
		}
		if !errors.Is(err, sshconfig.ErrUnreadable) { // That is some other file, such as a log.
			return fmt.Errorf("%s is unchanged: %w", name, err)
		}
	}
	entry, err := sshconfig.WithEntry(ctx, "", options)
	if err != nil {
		return err
	}
	_, err = fmt.Print("\n", entry)
	return err
}

// outputFile returns the name of the regular file that the standard output is, if that can be found.
func outputFile() string {
	output, err := os.Stdout.Stat()
	if err != nil || !output.Mode().IsRegular() {
		return ""
	}
	opened, _ := os.Readlink("/proc/self/fd/1") // Only Linux has it.
	for _, name := range []string{opened, usualSSHConfig()} {
		if info, err := os.Stat(name); err == nil && os.SameFile(info, output) {
			return name
		}
	}
	return ""
}

// rewriteOutput writes in place, since the shell may go on appending to this very file. That is not atomic, so it first makes a copy.
func rewriteOutput(name, old, merged string) error {
	identity, _, err := sshIdentity()
	if err != nil {
		return err
	}
	kept := filepath.Join(filepath.Dir(identity), "ssh-config.old")
	if err := saveFile(strings.NewReader(old), kept, privateMode); err != nil {
		return err
	}
	if err := os.WriteFile(name, []byte(merged), privateMode); err != nil {
		return fmt.Errorf("%w; its old content is in %s", err, kept)
	}
	_, err = os.Stdout.Seek(0, io.SeekEnd)
	return err
}

// callersSSHConfig returns the file that the ssh which started this process was given. It is empty for the usual ones, and outside Linux.
func callersSSHConfig() string {
	line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", os.Getppid()))
	args := strings.Split(string(line), "\x00")
	if filepath.Base(args[0]) != "ssh" {
		return ""
	}
	return sshconfig.FileOf(args[1:])
}
