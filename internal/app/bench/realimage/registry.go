package realimage

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"hash"
	"io"
	"net/http"
	"path"
	"runtime"
	"strconv"
	"sync"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/klauspost/compress/gzip"
	"golang.org/x/sync/errgroup"
)

// Registry serves builds of a tree, under any repository's name and with their numbers as tags.
type Registry struct {
	Tree *Tree
	// blobs has a blob for each digest and tag.
	blobs sync.Map
}

type blob struct {
	v1.Descriptor
	write func(io.Writer) error
}

// digester counts and hashes what is written to it.
type digester struct {
	hash hash.Hash
	size int64
}

func newDigester() *digester { return &digester{hash: sha256.New()} }

func (d *digester) Write(p []byte) (int, error) {
	d.size += int64(len(p))
	return d.hash.Write(p)
}

func (d *digester) digest() v1.Hash {
	return v1.Hash{Algorithm: "sha256", Hex: hex.EncodeToString(d.hash.Sum(nil))}
}

func (r *Registry) addBlob(mediaType types.MediaType, write func(io.Writer) error) (blob, error) {
	digester := newDigester()
	if err := write(digester); err != nil {
		return blob{}, err
	}
	added := blob{Descriptor: v1.Descriptor{MediaType: mediaType, Size: digester.size, Digest: digester.digest()}, write: write}
	r.blobs.Store(added.Digest.String(), added)
	return added, nil
}

func (r *Registry) addJSON(mediaType types.MediaType, value any) (blob, error) {
	return r.addBlob(mediaType, func(w io.Writer) error { return json.NewEncoder(w).Encode(value) })
}

// layerMaker returns a layer, and the digest of its tar.
type layerMaker func(write func(io.Writer) error) (blob, v1.Hash, error)

// AddPlain adds a build whose layers are not compressed. They are written anew for each request, so it takes no memory.
func (r *Registry) AddPlain(build int) error {
	return r.add(build, func(write func(io.Writer) error) (blob, v1.Hash, error) {
		plain, err := r.addBlob(types.OCIUncompressedLayer, write)
		return plain, plain.Digest, err
	})
}

// AddCompressed adds a build whose layers are compressed with gzip, as a real registry has them.
func (r *Registry) AddCompressed(build int) error {
	return r.add(build, func(write func(io.Writer) error) (blob, v1.Hash, error) {
		var packed bytes.Buffer
		compressor := gzip.NewWriter(&packed)
		plain := newDigester()
		if err := write(io.MultiWriter(compressor, plain)); err != nil {
			return blob{}, v1.Hash{}, err
		}
		if err := compressor.Close(); err != nil {
			return blob{}, v1.Hash{}, err
		}
		compressed, err := r.addBlob(types.OCILayer, func(w io.Writer) error {
			_, err := w.Write(packed.Bytes())
			return err
		})
		return compressed, plain.digest(), err
	})
}

func (r *Registry) add(build int, makeLayer layerMaker) error {
	config := v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers", DiffIDs: make([]v1.Hash, Layers)}}
	manifest := v1.Manifest{SchemaVersion: 2, MediaType: types.OCIManifestSchema1, Layers: make([]v1.Descriptor, Layers)}
	var group errgroup.Group
	for index := range Layers {
		group.Go(func() error {
			made, tarDigest, err := makeLayer(func(w io.Writer) error { return r.Tree.writeLayer(w, build, index) })
			manifest.Layers[index] = made.Descriptor
			config.RootFS.DiffIDs[index] = tarDigest
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	configBlob, err := r.addJSON(types.OCIConfigJSON, config)
	if err != nil {
		return err
	}
	manifest.Config = configBlob.Descriptor
	manifestBlob, err := r.addJSON(manifest.MediaType, manifest)
	r.blobs.Store(strconv.Itoa(build), manifestBlob)
	return err
}

func (r *Registry) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	if request.URL.Path == "/v2/" {
		return
	}
	found, isFound := r.blobs.Load(path.Base(request.URL.Path))
	if !isFound {
		http.NotFound(w, request)
		return
	}
	wanted := found.(blob)
	w.Header().Set("Content-Type", string(wanted.MediaType))
	w.Header().Set("Content-Length", strconv.FormatInt(wanted.Size, 10))
	w.Header().Set("Docker-Content-Digest", wanted.Digest.String())
	if request.Method == http.MethodGet {
		_ = wanted.write(w) // The client notices a short answer.
	}
}
