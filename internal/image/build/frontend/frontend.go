// Package frontend turns a Dockerfile into a graph of operations, by means of BuildKit's own front end.
//
// That code trusts its input: a few lines can expand to gigabytes, and an ADD of an SSH address makes it connect to that
// address. So it runs in a jailed helper process (helper.go), which has no network and little memory and time.
package frontend

import (
	"context"
	"sync"

	"golang.org/x/sync/errgroup"

	"ramet/internal/image/imageconfig"
	"ramet/internal/sys/errdefs"
)

// These prefixes name what a build can start or copy from besides the images of registries.
const (
	TemplatePrefix = "template:"
	// UploadPrefix names files that were sent ahead of the build.
	UploadPrefix = "upload:"
)

// Limits on a Dockerfile and on its graph.
const (
	MaxDockerfileBytes = 1 << 20
	MaxInstructions    = 2000
	MaxContexts        = 64
	maxImages          = 128
	maxOps             = 10_000
	// maxRounds bounds a chain of images in which an ONBUILD of each names the next.
	maxRounds = 8
	// maxResolving is how many of a build's images are pulled at a time.
	maxResolving = 4
)

// Request is what a graph is made from.
type Request struct {
	Dockerfile string
	Arguments  map[string]string
	// Target is the stage to stop at.
	Target string
	// Contexts replace stages and images by name. Each is docker-image://REFERENCE, template:NAME or a URL.
	Contexts map[string]string
	// SkipsTriggers leaves out the ONBUILD instructions of the base images.
	SkipsTriggers bool
}

// None stands for no operation, which is scratch, or for no instruction.
const None = -1

// Graph has only the operations that its target needs.
type Graph struct {
	// Ops has each operation after its inputs. Each has one output.
	Ops          []Op
	Instructions []Instruction
	// Result is the operation that gives the target's files, and Last is the target's last instruction.
	Result, Last int
	Config       imageconfig.Spec
	Warnings     []string
}

// Base returns the name of the image that the target starts from, if it has one.
func (g *Graph) Base() string {
	if g.Result == None {
		return ""
	}
	return g.Ops[g.Result].Base
}

// Op is one of BuildKit's operations.
type Op struct {
	// Definition is an encoded pb.Op without its inputs. It is empty for the image that Base names.
	Definition []byte
	Inputs     []int
	// Base names the image that the operation's stage starts from, if it has one.
	Base string
	// Instruction is the one that the operation is for.
	Instruction int
	// IsInternal is set if the operation only prepares an input of the instruction's main operation.
	IsInternal bool
	// IsContext is set for the source that is the build's context.
	IsContext bool
}

// Instruction is a line of a Dockerfile, as a log shows it.
type Instruction struct {
	Text string
	Line int
	// Number counts from 1 in the instruction's stage. It is 0 for a FROM and for the triggers of its image.
	Number int
	// Previous is the instruction before this one. For a FROM, it is the last of the stage that the FROM names.
	Previous int
	// HasWorkDir is set from a WORKDIR on.
	HasWorkDir bool
}

// Resolver returns the configuration of an image or a template. It is called concurrently, and once for each name.
type Resolver func(ctx context.Context, name string) (imageconfig.Spec, error)

// attempt is the input of one conversion.
type attempt struct {
	Request
	Images map[string]imageconfig.Spec
	// OnlyChecks asks for the request's faults, and not for its graph.
	OnlyChecks bool
}

// outcome has one of its fields, or none after a check that has found nothing.
type outcome struct {
	Graph *Graph
	// Missing names the images without whose configuration the conversion cannot go on.
	Missing []string
	Error   *errdefs.Error
}

// convertInRounds converts again whenever images were missing, so that no helper has to wait for a pull.
func convertInRounds(ctx context.Context, request Request, resolve Resolver, convert func(attempt) (outcome, error)) (*Graph, error) {
	images := make(map[string]imageconfig.Spec)
	for range maxRounds {
		result, err := convert(attempt{Request: request, Images: images})
		if err != nil {
			return nil, err
		}
		if result.Error != nil {
			return nil, result.Error
		}
		if result.Graph != nil {
			return result.Graph, result.Graph.check()
		}
		if len(images)+len(result.Missing) > maxImages {
			return nil, errdefs.Field("dockerfile", "uses more than %d images", maxImages)
		}
		if err := resolveAll(ctx, result.Missing, resolve, images); err != nil {
			return nil, err
		}
	}
	return nil, errdefs.Field("dockerfile", "the ONBUILD instructions of its images name further images, more than %d deep", maxRounds-2)
}

func resolveAll(ctx context.Context, names []string, resolve Resolver, into map[string]imageconfig.Spec) error {
	var mu sync.Mutex
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxResolving)
	for _, name := range names {
		group.Go(func() error {
			spec, err := resolve(ctx, name)
			if err != nil {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			into[name] = spec
			return nil
		})
	}
	return group.Wait()
}

// check makes sure that each index is in its range and leads to no cycle, since the helper had read hostile input.
func (g *Graph) check() error {
	isValid := len(g.Ops) <= maxOps && isBefore(g.Result, len(g.Ops)) && isBefore(g.Last, len(g.Instructions))
	for i, op := range g.Ops {
		isValid = isValid && op.Instruction != None && isBefore(op.Instruction, len(g.Instructions))
		for _, input := range op.Inputs {
			isValid = isValid && input != None && isBefore(input, i)
		}
	}
	for i, instruction := range g.Instructions {
		isValid = isValid && isBefore(instruction.Previous, i)
	}
	if !isValid {
		return errdefs.New(errdefs.Internal, "the front end has returned a damaged graph")
	}
	return nil
}

func isBefore(index, end int) bool { return index >= None && index < end }
