package frontend

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"runtime"
	"sync"

	"github.com/containerd/platforms"
	"github.com/moby/buildkit/client/llb/sourceresolver"
	gateway "github.com/moby/buildkit/frontend/gateway/client"
	gatewaypb "github.com/moby/buildkit/frontend/gateway/pb"
	"github.com/moby/buildkit/solver/pb"
	dockerspec "github.com/moby/docker-image-spec/specs-go/v1"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	fstypes "github.com/tonistiigi/fsutil/types"

	"ramet/internal/image/imageconfig"
)

// maxTriggerings ends a loop of triggers, which BuildKit would follow for ever.
const maxTriggerings = 256

var hostPlatform = ocispec.Platform{OS: "linux", Architecture: runtime.GOARCH}

// client stands in for BuildKit's daemon. It has only the methods that a conversion calls.
type client struct {
	gateway.Client
	options map[string]string
	images  map[string]imageconfig.Spec

	mu sync.Mutex
	// missing has the references that were asked for, and that images lacks.
	missing map[string]bool
	uses    map[string]int
}

func newClient(images map[string]imageconfig.Spec) *client {
	return &client{images: images, missing: make(map[string]bool), uses: make(map[string]int)}
}

func (c *client) BuildOpts() gateway.BuildOpts {
	return gateway.BuildOpts{
		Opts:    c.options,
		Workers: []gateway.WorkerInfo{{Platforms: []ocispec.Platform{hostPlatform}}},
		LLBCaps: pb.Caps.CapSet(pb.Caps.All()),
		Caps:    gatewaypb.Caps.CapSet(nil),
	}
}

func (c *client) ResolveImageConfig(_ context.Context, reference string, options sourceresolver.Opt) (string, digest.Digest, []byte, error) {
	if options.ImageOpt != nil && options.ImageOpt.Platform != nil {
		wanted := *options.ImageOpt.Platform
		if wanted.OS != hostPlatform.OS || wanted.Architecture != hostPlatform.Architecture {
			return "", "", nil, fmt.Errorf("FROM is for %s, and this host is %s", platforms.Format(wanted), platforms.Format(hostPlatform))
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	spec, isKnown := c.images[reference]
	c.uses[reference]++
	if len(spec.OnBuild) > 0 && c.uses[reference] > maxTriggerings {
		return "", "", nil, fmt.Errorf("its triggers are set off more than %d times, as when an ONBUILD copies from its own image", maxTriggerings)
	}
	if !isKnown {
		c.missing[reference] = true
		return "", "", nil, errors.New("the image has not been resolved")
	}
	image := dockerspec.DockerOCIImage{Config: spec}
	image.Platform = hostPlatform
	image.RootFS.DiffIDs = []digest.Digest{digest.FromString(reference)} // BuildKit takes an image without layers for scratch.
	encoded, err := json.Marshal(image)
	return reference, "", encoded, err
}

func (c *client) ResolveSourceMetadata(context.Context, *pb.SourceOp, sourceresolver.Opt) (*sourceresolver.MetaResponse, error) {
	return nil, errors.New("SOURCE_DATE_EPOCH must be a number")
}

// Solve is asked only for the context's .dockerignore, which package sources applies instead.
func (c *client) Solve(context.Context, gateway.SolveRequest) (*gateway.Result, error) {
	result := gateway.NewResult()
	result.SetRef(noFiles{})
	return result, nil
}

type noFiles struct{ gateway.Reference }

func (noFiles) StatFile(context.Context, gateway.StatRequest) (*fstypes.Stat, error) {
	return nil, fs.ErrNotExist
}

func (noFiles) ReadFile(context.Context, gateway.ReadRequest) ([]byte, error) {
	return nil, fs.ErrNotExist
}
