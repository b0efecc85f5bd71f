package chunkstore

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"ramet/internal/sys/hostfile"
)

// Bucket holds objects. Size and Get return fs.ErrNotExist for one that it lacks.
type Bucket interface {
	Size(ctx context.Context, name string) (int64, error)
	Get(ctx context.Context, name string) ([]byte, error)
	// Put returns once the object is whole, and survives a power cut.
	Put(ctx context.Context, name string, data []byte) error
	Remove(ctx context.Context, name string) error
	Close()
}

// maxObject is more than any chunk becomes.
const maxObject = 2 * mostChunk

// S3Options say how to reach a bucket.
type S3Options struct {
	// Endpoint is a URL. The default is Amazon's.
	Endpoint, Region                   string
	AccessKey, SecretKey, SessionToken string
}

// OpenBucket takes a directory or s3://BUCKET/PREFIX, and does not contact that. Its errors name the flag.
func OpenBucket(flag, location string, o S3Options) (Bucket, error) {
	location, isS3 := strings.CutPrefix(location, "s3://")
	if !isS3 && !filepath.IsAbs(location) {
		return nil, fmt.Errorf("%s: %q is neither an absolute path nor s3://BUCKET/PREFIX", flag, location)
	} else if !isS3 {
		return directory(location), os.MkdirAll(location, 0o700)
	}
	endpoint, err := url.Parse(cmp.Or(o.Endpoint, "https://s3.amazonaws.com"))
	if err != nil || endpoint.Host == "" || len(endpoint.Path) > 1 || (endpoint.Scheme != "http" && endpoint.Scheme != "https") {
		return nil, fmt.Errorf("%s-endpoint: %q is not a URL such as https://s3.example.com", flag, o.Endpoint)
	} else if o.AccessKey == "" || o.SecretKey == "" {
		return nil, errors.New(flag + ": a bucket needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY in the environment")
	}
	b := new(s3)
	if b.name, b.prefix, _ = strings.Cut(location, "/"); b.name == "" {
		return nil, errors.New(flag + ": s3:// must be followed by a bucket's name")
	} else if b.transport, err = minio.DefaultTransport(endpoint.Scheme == "https"); err != nil {
		return nil, err
	}
	b.client, err = minio.New(endpoint.Host, &minio.Options{
		Creds: credentials.NewStaticV4(o.AccessKey, o.SecretKey, o.SessionToken), Secure: endpoint.Scheme == "https", Region: o.Region, Transport: b.transport, MaxRetries: 4,
	})
	return b, err
}

type directory string

func (d directory) path(name string) string { return filepath.Join(string(d), name) }

func (d directory) Size(_ context.Context, name string) (int64, error) {
	info, err := os.Stat(d.path(name))
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

func (d directory) Get(_ context.Context, name string) ([]byte, error) {
	file, err := os.Open(d.path(name))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, maxObject))
}

// drafts holds the objects that are being written.
const drafts = "drafts"

func (d directory) Put(_ context.Context, name string, data []byte) error {
	// Its root is not made again here, since that may be a mount that is missing.
	for _, dir := range []string{d.path(drafts), d.path(path.Dir(path.Dir(name))), d.path(path.Dir(name))} {
		err := os.Mkdir(dir, 0o700)
		if err == nil {
			err = hostfile.Sync(filepath.Dir(dir))
		}
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return hostfile.ReplaceVia(d.path(drafts+"/"+path.Base(name)), d.path(name), data)
}

// Remove also takes what a crash has left of the object.
func (d directory) Remove(_ context.Context, name string) error {
	unfinished, _ := fs.Glob(os.DirFS(string(d)), drafts+"/"+path.Base(name)+"*") // The pattern is valid.
	for _, one := range append(unfinished, name) {
		if err := os.Remove(d.path(one)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (directory) Close() {}

type s3 struct {
	client       *minio.Client
	transport    *http.Transport
	name, prefix string
}

// do bounds one request with its retries.
func (b *s3) do(ctx context.Context, name string, request func(ctx context.Context, key string) error) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	err := request(ctx, path.Join(b.prefix, name))
	if minio.ToErrorResponse(err).Code == "NoSuchKey" {
		return fs.ErrNotExist
	}
	return err
}

func (b *s3) Size(ctx context.Context, name string) (size int64, err error) {
	err = b.do(ctx, name, func(ctx context.Context, key string) error {
		info, err := b.client.StatObject(ctx, b.name, key, minio.StatObjectOptions{})
		size = info.Size
		return err
	})
	return size, err
}

func (b *s3) Get(ctx context.Context, name string) (data []byte, err error) {
	err = b.do(ctx, name, func(ctx context.Context, key string) error {
		body, _, _, err := minio.Core{Client: b.client}.GetObject(ctx, b.name, key, minio.GetObjectOptions{})
		if err == nil {
			defer body.Close()
			data, err = io.ReadAll(io.LimitReader(body, maxObject))
		}
		return err
	})
	return data, err
}

func (b *s3) Put(ctx context.Context, name string, data []byte) error {
	return b.do(ctx, name, func(ctx context.Context, key string) error {
		_, err := b.client.PutObject(ctx, b.name, key, bytes.NewReader(data), int64(len(data)), minio.PutObjectOptions{SendContentMd5: true, DisableContentSha256: true})
		return err
	})
}

func (b *s3) Remove(ctx context.Context, name string) error {
	return b.do(ctx, name, func(ctx context.Context, key string) error {
		return b.client.RemoveObject(ctx, b.name, key, minio.RemoveObjectOptions{})
	})
}

func (b *s3) Close() { b.transport.CloseIdleConnections() }
