package builtin

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// workDir is where a build runs, within its recipe's cache.
const workDir = "work"

// linesInError is how much of its output a failed build reports.
const linesInError = 20

// buildIntoCache needs the cache's lock.
func (r Recipe) buildIntoCache(ctx context.Context, progress func(step string)) (string, error) {
	work := filepath.Join(r.cache(), workDir)
	if err := removeWork(work); err != nil {
		return "", err
	}
	if err := os.Mkdir(work, 0o755); err != nil {
		return "", err
	}
	defer removeWork(work) //nolint:errcheck // The next build tries again.
	if err := r.runScript(ctx, work, progress); err != nil {
		return "", err
	}
	return nameByContent(filepath.Join(work, "base"+r.extension), r.cache())
}

// removeWork also removes the files that a build without root has given to subordinate ids.
func removeWork(dir string) error {
	err := os.RemoveAll(dir)
	if !errors.Is(err, fs.ErrPermission) {
		return err
	}
	return asRoot(context.Background(), "rm", "-rf", dir).Run()
}

func (r Recipe) runScript(ctx context.Context, dir string, progress func(string)) error {
	progress("reading the host's apt configuration")
	keyOptions, err := writeKeys(dir)
	if err != nil {
		return err
	}
	argv := slices.Concat([]string{"sh", "-c", r.script, r.name}, hostApt(ctx).arguments(r.suite), keyOptions)
	command := asRoot(ctx, argv...)
	command.Dir = dir
	command.Env = append(os.Environ(), "MORE_PACKAGES="+r.morePackages, "MORE_STEPS="+r.moreSteps)
	output, err := command.StdoutPipe()
	if err != nil {
		return err
	}
	command.Stderr = command.Stdout

	runtime.LockOSThread() // Pdeathsig fires when the thread that started the command ends.
	defer runtime.UnlockOSThread()
	if err := command.Start(); err != nil {
		return err
	}
	lastLines := followOutput(output, progress)
	err = command.Wait()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if err != nil {
		return fmt.Errorf("the build failed: %w; its last lines:\n%s", err, strings.Join(lastLines, "\n"))
	}
	return nil
}

// followOutput reports each line of the form "I: STEP..." as progress.
func followOutput(output io.Reader, progress func(string)) (lastLines []string) {
	lines := bufio.NewScanner(output)
	for lines.Scan() {
		line := lines.Text()
		step, hasPrefix := strings.CutPrefix(line, "I: ")
		step, hasSuffix := strings.CutSuffix(step, "...")
		if hasPrefix && hasSuffix {
			progress(step)
		}
		lastLines = append(lastLines, line)
		if len(lastLines) > linesInError {
			lastLines = lastLines[1:]
		}
	}
	_, _ = io.Copy(io.Discard, output) // The scanner stops at a line that is too long.
	return lastLines
}

// nameByContent moves a file or a directory into dir, under the hash of its content.
func nameByContent(built, dir string) (string, error) {
	sum := sha256.New()
	err := filepath.Walk(built, func(name string, info fs.FileInfo, err error) error {
		if err != nil || info.IsDir() {
			return err
		}
		return hashAndSeal(sum, name, info.Mode())
	})
	if err != nil {
		return "", err
	}
	name := filepath.Join(dir, hex.EncodeToString(sum.Sum(nil))+filepath.Ext(built))
	if _, err := os.Stat(name); err == nil {
		return name, nil // Newer packages have given the same files.
	}
	if err := os.Rename(built, name); err != nil {
		return "", err
	}
	return name, nil
}

// hashAndSeal writes a file to a hash, makes it read-only, and syncs it.
func hashAndSeal(sum io.Writer, name string, mode fs.FileMode) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := io.Copy(sum, file); err != nil {
		return err
	}
	if err := file.Chmod(mode &^ 0o222); err != nil {
		return err
	}
	return file.Sync()
}
