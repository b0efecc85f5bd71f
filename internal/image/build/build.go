// Package build carries out a Dockerfile. BuildKit's front end turns the file into a graph of operations, which BuildKit
// calls LLB, and a solver runs the operations that the cache lacks.
//
// The solver handles images and the cache itself. Package steps runs commands and file operations, and package sources
// loads the build's context, URLs and git repositories.
package build

import (
	"context"

	"github.com/moby/buildkit/solver/pb"

	"ramet/internal/sandbox"
)

// State is a file system, as the names of its layers from the bottom up. It is never changed in place. Scratch has no layers.
type State []string

// With returns the state that has one more layer on top.
func (s State) With(layer string) State { return append(s[:len(s):len(s)], layer) }

// Step is what one operation is given besides its own definition.
type Step struct {
	// Inputs has the state of each of the operation's inputs, by its pb.InputIndex.
	Inputs []State
	// Network is the build's own, under the rules of the template that the stage starts from.
	Network sandbox.Network
	// LoginEnv gives a command the variables that the sandboxes of its stage's base get: those of a login, and the locale.
	LoginEnv bool
	// IgnoreCache asks the operation to use nothing that an earlier build has left.
	IgnoreCache bool
	// Output adds text to the build's log.
	Output func(text string)
}

// Runner runs the operations that change files. Its methods are called concurrently.
//
// Each returns a state for each of the operation's outputs, by its pb.OutputIndex. An output is the state that it starts
// from, which is an input or scratch, with at most one more layer. The solver caches that layer.
type Runner interface {
	Exec(ctx context.Context, op *pb.ExecOp, step Step) ([]State, error)
	File(ctx context.Context, op *pb.FileOp, step Step) ([]State, error)
}

// Sources loads the files that come from outside a build, except for images. Its method is called concurrently.
type Sources interface {
	// Load is called in every build that names the source, so it does its own caching. The steps that read the
	// files are cached by the files' content, so the layers need not have the same names each time.
	Load(ctx context.Context, op *pb.SourceOp, step Step) (State, error)
}
