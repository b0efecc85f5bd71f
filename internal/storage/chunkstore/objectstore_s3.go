package chunkstore

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// S3Options say how to reach an S3 bucket.
type S3Options struct {
	// Endpoint is a URL. The default is Amazon's.
	Endpoint     string
	Region       string
	AccessKey    string
	SecretKey    string
	SessionToken string
	// NoRetries is for a caller that repeats a failed request by itself.
	NoRetries bool
}

// s3Store is an ObjectStore below a prefix of an S3 bucket.
type s3Store struct {
	client    *minio.Client
	transport *http.Transport
	bucket    string
	prefix    string
}

// s3Timeout bounds one request together with its retries.
const s3Timeout = time.Minute

// maxIdleConnections lets parallel downloads keep their connections, each of which takes round trips to make.
const maxIdleConnections = 64

func openS3(flag, bucketAndPrefix string, options S3Options) (ObjectStore, error) {
	endpoint, err := url.Parse(cmp.Or(options.Endpoint, "https://s3.amazonaws.com"))
	if err != nil || !isEndpoint(endpoint) {
		return nil, fmt.Errorf("%s-endpoint: %q is not a URL such as https://s3.example.com", flag, options.Endpoint)
	}
	if options.AccessKey == "" || options.SecretKey == "" {
		return nil, fmt.Errorf("%s: a bucket needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY in the environment", flag)
	}
	bucket, prefix, _ := strings.Cut(bucketAndPrefix, "/")
	if bucket == "" {
		return nil, fmt.Errorf("%s: s3:// must be followed by a bucket's name", flag)
	}
	secure := endpoint.Scheme == "https"
	transport, err := minio.DefaultTransport(secure)
	if err != nil {
		return nil, err
	}
	transport.MaxIdleConnsPerHost = maxIdleConnections
	tries := 4
	if options.NoRetries {
		tries = 1
	}
	client, err := minio.New(endpoint.Host, &minio.Options{
		Creds:      credentials.NewStaticV4(options.AccessKey, options.SecretKey, options.SessionToken),
		Secure:     secure,
		Region:     options.Region,
		Transport:  transport,
		MaxRetries: tries,
	})
	if err != nil {
		return nil, err
	}
	return &s3Store{client: client, transport: transport, bucket: bucket, prefix: prefix}, nil
}

func isEndpoint(u *url.URL) bool {
	return u.Host != "" && len(u.Path) <= 1 && (u.Scheme == "http" || u.Scheme == "https")
}

func (s *s3Store) key(name string) string { return path.Join(s.prefix, name) }

// translateS3Error turns S3's error for a missing object into the one that ObjectStore promises.
func translateS3Error(err error) error {
	if minio.ToErrorResponse(err).Code == "NoSuchKey" {
		return fs.ErrNotExist
	}
	return err
}

func (s *s3Store) Size(ctx context.Context, name string) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, s3Timeout)
	defer cancel()
	info, err := s.client.StatObject(ctx, s.bucket, s.key(name), minio.StatObjectOptions{})
	return info.Size, translateS3Error(err)
}

func (s *s3Store) Get(ctx context.Context, name string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, s3Timeout)
	defer cancel()
	body, info, _, err := minio.Core{Client: s.client}.GetObject(ctx, s.bucket, s.key(name), minio.GetObjectOptions{})
	if err != nil {
		return nil, translateS3Error(err)
	}
	defer body.Close()
	return readObject(body, info.Size)
}

func (s *s3Store) Put(ctx context.Context, name string, data []byte) error {
	ctx, cancel := context.WithTimeout(ctx, s3Timeout)
	defer cancel()
	options := minio.PutObjectOptions{SendContentMd5: true, DisableContentSha256: true}
	_, err := s.client.PutObject(ctx, s.bucket, s.key(name), bytes.NewReader(data), int64(len(data)), options)
	return translateS3Error(err)
}

func (s *s3Store) Remove(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, s3Timeout)
	defer cancel()
	return translateS3Error(s.client.RemoveObject(ctx, s.bucket, s.key(name), minio.RemoveObjectOptions{}))
}

func (s *s3Store) Close() { s.transport.CloseIdleConnections() }
