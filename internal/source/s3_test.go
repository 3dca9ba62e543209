//go:build reference

package source

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

const s3User, s3Password = "tester", "hunter2hunter2"

// startS3 runs a MinIO server on loopback, with the bucket "corpus".
func startS3(p *place) (client *minio.Client, stop func()) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	p.must(err)
	address := listener.Addr().String()
	p.must(listener.Close())
	server := exec.Command("minio", "server", "--quiet", "--address", address, p.TempDir())
	server.Env = []string{"HOME=" + p.TempDir(), "MINIO_ROOT_USER=" + s3User, "MINIO_ROOT_PASSWORD=" + s3Password,
		"MINIO_UPDATE=off", "MINIO_BROWSER=off", "MINIO_CI_CD=on"}
	p.must(server.Start())
	stop = func() {
		_ = server.Process.Kill()
		_ = server.Wait()
	}
	p.Cleanup(stop)
	client, err = minio.New(address, &minio.Options{Creds: credentials.NewStaticV4(s3User, s3Password, "")})
	p.must(err)
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(100 * time.Millisecond) {
		if err := client.MakeBucket(p.Context(), "corpus", minio.MakeBucketOptions{}); err == nil {
			return client, stop
		} else if time.Now().After(deadline) {
			p.Fatal(err)
		}
	}
}

func TestS3(t *testing.T) {
	p := newPlace(t)
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "AWS_") || name == "FLOW_S3_INSTANCE_ROLE" {
			t.Setenv(name, "")
		}
	}
	t.Setenv("HOME", t.TempDir())
	client, stop := startS3(p)
	put := func(key, content string) {
		_, err := client.PutObject(t.Context(), "corpus", key, strings.NewReader(content), int64(len(content)), minio.PutObjectOptions{})
		p.must(err)
	}
	for key, content := range map[string]string{"d/a.gz": "a", "d/b +ü.gz": "b", "d/c.txt": "c", "d/sub/e.gz": "e", "d/.hidden": "h",
		"d/folder/": "", "dd/x.gz": "x", "public/p": "p", "empty": "", "list": "d/c.txt\n"} {
		put(key, content)
	}
	p.must(client.SetBucketPolicy(t.Context(), "corpus", `{"Version": "2012-10-17", "Statement": [{"Effect": "Allow",
		"Principal": {"AWS": ["*"]}, "Action": ["s3:GetObject"], "Resource": ["arn:aws:s3:::corpus/public/*"]}]}`))
	t.Setenv("AWS_ENDPOINT_URL", client.EndpointURL().String())

	p.reads("p", at("s3://corpus/public/p"))
	p.refuses(at("s3://corpus/d/a.gz"), "access refused", "AWS_ACCESS_KEY_ID")
	p.write(os.Getenv("HOME")+"/.aws/credentials", fmt.Sprintf("[work]\naws_access_key_id = %s\naws_secret_access_key = %s\n", s3User, s3Password))
	t.Setenv("AWS_PROFILE", "work")
	p.reads("a", at("s3://corpus/d/a.gz"))
	t.Setenv("AWS_ACCESS_KEY_ID", s3User)
	t.Setenv("AWS_SECRET_ACCESS_KEY", "hunter2wrong")
	p.refuses(at("s3://corpus/d"), "access refused")
	t.Setenv("AWS_SECRET_ACCESS_KEY", s3Password)

	for key, want := range map[string]string{"d": "a b c e", "d/": "a b c e", "d/*.gz": "a b", "**/*.gz": "a b e x", "d?/*": "x", "d/b +ü.gz": "b", "empty": ""} {
		p.reads(want, at("s3://corpus/"+key))
	}
	if one, many := p.list(at("s3://corpus/d/a.gz"))[0], p.list(at("s3://corpus/d"))[0]; one.Fingerprint != many.Fingerprint {
		t.Errorf("by name %s, by prefix %s", one.Fingerprint, many.Fingerprint)
	}
	entries, err := ReadList(t.Context(), "s3://corpus/list", Options{})
	p.must(err)
	p.reads("c", entries...)
	p.reads("x", summed("x", "s3://corpus/dd/x.gz"))
	p.refuses(summed("y", "s3://corpus/dd/x.gz"), "has sha256")
	p.refuses(at("s3://corpus/d/*.zst"), "no object matches")
	p.refuses(at("s3://nobucket/x"), `no bucket "nobucket"`)

	put("d/a.gz", "second")
	listed := p.list(at("s3://corpus/d/a.gz"))[0]
	put("d/a.gz", "THIRD!")
	_, err = p.read(listed)
	p.failed(err, "changed on the server")
	p.reads("THIRD! b", at("s3://corpus/d/*.gz"))

	for i := range 1001 { // more than a page
		put(fmt.Sprintf("many/%04d", i), "")
	}
	if n := len(p.list(at("s3://corpus/many"))); n != 1001 {
		t.Errorf("listed %d of 1001", n)
	}

	big := strings.Repeat("0123456789", 100_000)
	put("big", big)
	proxy, resumed := breakingProxy(t, client.EndpointURL())
	t.Setenv("AWS_ENDPOINT_URL_S3", proxy)
	if p.reads(big, at("s3://corpus/big")); !resumed.Load() {
		t.Error("did not resume")
	}
	t.Setenv("AWS_ENDPOINT_URL_S3", "")

	stop()
	p.reads("THIRD! b", at("s3://corpus/d/*.gz"))
	p.told("cannot be reached")
	p.refuses(at("s3://corpus/unseen"), "s3://corpus/unseen", "refused")
}

// breakingProxy cuts short every large download that starts at the beginning.
func breakingProxy(t *testing.T, target *url.URL) (address string, resumed *atomic.Bool) {
	resumed = new(atomic.Bool)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	proxy.ModifyResponse = func(resp *http.Response) error {
		if resp.StatusCode == http.StatusPartialContent {
			resumed.Store(true)
		} else if resp.Request.Method == http.MethodGet && resp.ContentLength > 500_000 {
			resp.Body = struct {
				io.Reader
				io.Closer
			}{io.MultiReader(io.LimitReader(resp.Body, 500_000), iotest.ErrReader(io.ErrUnexpectedEOF)), resp.Body}
		}
		return nil
	}
	server := httptest.NewServer(proxy)
	t.Cleanup(server.Close)
	return server.URL, resumed
}
