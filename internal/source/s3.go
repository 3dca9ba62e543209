package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"

	"github.com/flow/flow/internal/download"
)

// bucket is an object, a prefix or a glob in an S3 bucket.
type bucket struct{ name, key string }

func parseBucket(location string) (remote, error) {
	name, key, _ := strings.Cut(location[len("s3://"):], "/")
	if strings.ContainsAny(name, ":@") {
		return nil, errors.New("an s3:// URL takes no host or credentials: write s3://BUCKET/KEY, and set AWS_ENDPOINT_URL, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	}
	if s3utils.CheckValidBucketName(name) != nil {
		return nil, fmt.Errorf("%s: %q is not a bucket's name; write s3://BUCKET/KEY", location, name)
	}
	_, _, err := splitPattern(key)
	return bucket{name, key}, err
}

func s3Endpoint() string {
	return cmp.Or(os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"), "https://s3.amazonaws.com")
}

func (b bucket) server() string         { return download.Shown(s3Endpoint()) }
func (b bucket) id() string             { return b.server() + " " + b.url(b.key) }
func (b bucket) url(key string) string  { return "s3://" + b.name + "/" + key }
func (b bucket) single() (object, bool) { return object{Name: b.url(b.key)}, !isGlob(b.key) }

// s3Credentials lists where keys are looked for; with none, requests are anonymous. An instance's
// role is asked for only on request, since off a cloud that address hangs or is someone else's.
func s3Credentials() []credentials.Provider {
	providers := []credentials.Provider{&credentials.EnvAWS{}, &credentials.FileAWSCredentials{}}
	if os.Getenv("FLOW_S3_INSTANCE_ROLE") == "1" {
		providers = append(providers, &credentials.IAM{})
	}
	return providers
}

func (l *lister) s3Client() (*minio.Core, error) {
	return once(l, "s3", func() (*minio.Core, error) {
		endpoint, err := url.Parse(s3Endpoint())
		if err != nil || endpoint.Host == "" || strings.Trim(endpoint.Path, "/") != "" || endpoint.Scheme != "http" && endpoint.Scheme != "https" {
			return nil, fmt.Errorf("AWS_ENDPOINT_URL is %s; write it as https://HOST[:PORT]", download.Shown(s3Endpoint()))
		}
		return minio.NewCore(endpoint.Host, &minio.Options{
			Creds:      credentials.NewChainCredentials(s3Credentials()),
			Secure:     endpoint.Scheme == "https",
			Region:     cmp.Or(os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION")),
			MaxRetries: 4,
		})
	})
}

func (b bucket) list(ctx context.Context, l *lister, _ []object, _ bool) ([]object, error) {
	client, err := l.s3Client()
	if err != nil {
		return nil, err
	}
	folder, p, _ := splitPattern(b.key)
	// One object is asked for by name, which needs no right to list the bucket.
	if p == "" && folder != "" && !strings.HasSuffix(folder, "/") {
		info, err := client.StatObject(ctx, b.name, b.key, minio.StatObjectOptions{})
		if err == nil {
			return []object{b.object(b.key, info)}, nil
		}
		if status := minio.ToErrorResponse(err).StatusCode; status != http.StatusNotFound && status != http.StatusForbidden {
			return nil, b.explain(err)
		}
	}
	prefix := p.literalPrefix()
	if folder != "" {
		prefix = strings.TrimSuffix(folder, "/") + "/" + prefix
	}
	var objects []object
	for info := range client.ListObjectsIter(ctx, b.name, minio.ListObjectsOptions{Prefix: prefix, Recursive: true}) {
		if info.Err != nil {
			return nil, b.explain(info.Err)
		}
		// A key that ends in a slash is a console's mark for a folder.
		if name, ok := within(folder, info.Key); ok && !strings.HasSuffix(info.Key, "/") && p.matches(name) {
			objects = append(objects, b.object(info.Key, info))
		}
	}
	// The listing ends without an error when it is cancelled.
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if len(objects) == 0 {
		return nil, fmt.Errorf("no object matches %s at %s", b.url(b.key), b.server())
	}
	return objects, nil
}

func (b bucket) object(key string, info minio.ObjectInfo) object {
	etag := strings.Trim(info.ETag, `"`)
	version := cmp.Or(etag, fmt.Sprint(info.LastModified.Unix()))
	return object{Name: b.url(key), Size: info.Size, Key: key, Version: etag, Fingerprint: versionPrint(b.url(key), version, info.Size)}
}

func (b bucket) explain(err error) error {
	name, refusal := b.url(b.key), minio.ToErrorResponse(err)
	if e, ok := errors.AsType[*url.Error](err); ok {
		return &download.NetworkError{URL: name, Cause: e.Err}
	}
	if _, ok := errors.AsType[net.Error](err); ok {
		return &download.NetworkError{URL: name, Cause: err}
	}
	switch {
	case refusal.Code == minio.NoSuchBucket:
		return fmt.Errorf("%s: there is no bucket %q at %s", name, b.name, b.server())
	case refusal.StatusCode == http.StatusForbidden:
		return fmt.Errorf("%s: access refused (%s); check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE; "+
			"for a cloud machine's own role, set FLOW_S3_INSTANCE_ROLE=1", name, refusal.Code)
	case refusal.StatusCode >= 500 || refusal.StatusCode == http.StatusTooManyRequests:
		return &download.StatusError{URL: name, Code: refusal.StatusCode}
	}
	return fmt.Errorf("%s: %w", name, err)
}

func (b bucket) fetch(ctx context.Context, l *lister, o object, progress func(done, total int64)) (string, error) {
	client, err := l.s3Client()
	if err != nil {
		return "", err
	}
	get := func(ctx context.Context, header http.Header) (*http.Response, error) {
		var opts minio.GetObjectOptions
		if span := header.Get("Range"); span != "" {
			opts.Set("Range", span)
		}
		// S3 knows no If-Range; this pins the version instead.
		if o.Version != "" {
			_ = opts.SetMatchETag(o.Version)
		}
		body, info, answer, err := client.GetObject(ctx, b.name, o.Key, opts)
		if status := minio.ToErrorResponse(err).StatusCode; status != 0 {
			return nil, &download.StatusError{URL: o.Name, Code: status}
		} else if err != nil {
			return nil, err
		}
		resp := &http.Response{StatusCode: http.StatusOK, Header: answer, Body: body, ContentLength: info.Size}
		if answer.Get("Content-Range") != "" {
			resp.StatusCode = http.StatusPartialContent
		}
		return resp, nil
	}
	return save(ctx, download.Request{URL: o.Name, Get: get, Notice: l.notice}, o, "", progress)
}
