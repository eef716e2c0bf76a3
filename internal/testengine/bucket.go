//go:build linux

package testengine

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// Bucket is a bucket of a SeaweedFS that the tests of one binary share.
type Bucket struct {
	*objectStore
	Name string
}

type objectStore struct {
	// Address is where it speaks S3, and Env holds the variables with its credentials.
	Address string
	Env     []string
	Client  *minio.Client
}

func seaweedPath() string { return filepath.Join(source(), ".tools/seaweedfs/weed") }

var seaweed = sync.OnceValues(func() (*objectStore, error) {
	const user = "tests"
	password := rand.Text()
	dir, err := Dir("seaweedfs")
	if err != nil {
		return nil, err
	}
	identities := fmt.Sprintf(`{"identities": [{"name": %q, "credentials": [{"accessKey": %[1]q, "secretKey": %q}],
		"actions": ["Admin", "Read", "Write", "List"]}]}`, user, password)
	if err := os.WriteFile(dir+"/s3.json", []byte(identities), 0o600); err != nil {
		return nil, err
	}
	s := &objectStore{Env: []string{"AWS_ACCESS_KEY_ID=" + user, "AWS_SECRET_ACCESS_KEY=" + password}}
	args := []string{
		seaweedPath(), "server", "-dir=" + dir, "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3", "-s3.config=" + dir + "/s3.json",
		"-s3.port.iceberg=0", "-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=1000",
		"-volume.preStopSeconds=0", "-master.electionTimeout=1s",
	}
	for _, service := range []string{"master", "volume", "filer", "s3"} {
		for _, flag := range []string{".port.grpc", ".port"} {
			s.Address, err = FreeAddress() // the last is that of S3
			if err != nil {
				return nil, err
			}
			_, port, _ := net.SplitHostPort(s.Address)
			args = append(args, "-"+service+flag+"="+port)
		}
	}
	s.Client, err = minio.New(s.Address, &minio.Options{Creds: credentials.NewStaticV4(user, password, ""), MaxRetries: 1})
	if err != nil {
		return nil, err
	}
	server := command(args...)
	server.Dir = dir
	return s, daemonUntil(syscall.SIGKILL, "seaweedfs", server, s.takesObjects)
})

func (s *objectStore) takesObjects() bool {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	_ = s.Client.MakeBucket(ctx, "probe", minio.MakeBucketOptions{})
	_, err := s.Client.PutObject(ctx, "probe", "probe", strings.NewReader("probe"), 5, minio.PutObjectOptions{})
	return err == nil
}

// NewBucket returns an empty bucket.
func NewBucket(tb testing.TB) Bucket {
	tb.Helper()
	Require(tb, seaweedPath())
	b := Bucket{must(tb, seaweed), "remit-" + strings.ToLower(rand.Text())}
	if err := b.Client.MakeBucket(tb.Context(), b.Name, minio.MakeBucketOptions{}); err != nil {
		tb.Fatal(err)
	}
	return b
}

// Keys returns the names of all the bucket's objects.
func (b Bucket) Keys(tb testing.TB) (keys []string) {
	tb.Helper()
	for object := range b.Client.ListObjectsIter(context.Background(), b.Name, minio.ListObjectsOptions{Recursive: true}) {
		if object.Err != nil {
			tb.Fatal(object.Err)
		}
		keys = append(keys, object.Key)
	}
	return keys
}
