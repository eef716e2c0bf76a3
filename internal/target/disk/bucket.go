package disk

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/remit-exec/remit/client"
	"github.com/remit-exec/remit/internal/domain/fault"
	"github.com/remit-exec/remit/internal/domain/ids"
	"github.com/remit-exec/remit/internal/state/store"
)

const (
	// partSize is what an upload holds in memory. S3 takes 10,000 parts, so an archive can be up to 156 GiB.
	partSize = 16 << 20
	// answerWithin is how long a store may take to begin its answer.
	answerWithin = 30 * time.Second
	maxAttempts  = 3
)

// BucketConfig says where archives go, in a store that speaks S3.
type BucketConfig struct {
	// URL is the store's address, then the bucket's name, and then any folder in it.
	URL    string
	Region string
	// UseRole takes the credentials of the machine's or the pod's role. Otherwise they are in the environment or in the
	// file of credentials, as for AWS's own tools.
	UseRole bool
	// Installation names a folder of this installation's own, whose archives alone it reaps.
	Installation string
}

// Bucket keeps archives where every replica reaches them.
type Bucket struct {
	client    *minio.Client
	transport *http.Transport
	// name is the bucket's, and folder the path in it that an archive's name is relative to.
	name, folder string
	installation string
}

// OpenBucket checks the settings. It does not ask the store, so that a broker can start while that is down.
func OpenBucket(cfg BucketConfig) (*Bucket, error) {
	address, err := url.Parse(cfg.URL)
	if err != nil || address.User != nil || address.Host == "" || (address.Scheme != "https" && address.Scheme != "http") {
		return nil, errors.New("the bucket's URL is like https://s3.example.com/BUCKET or …/BUCKET/FOLDER, with no password")
	}
	b := &Bucket{installation: cfg.Installation}
	b.name, b.folder, _ = strings.Cut(strings.Trim(address.Path, "/"), "/")
	if b.name == "" {
		return nil, fmt.Errorf("the bucket's URL names no bucket; it is like %s://%s/BUCKET", address.Scheme, address.Host)
	}
	login, err := loginOf(cfg)
	if err != nil {
		return nil, err
	}
	secure := address.Scheme == "https"
	b.transport, err = minio.DefaultTransport(secure)
	if err != nil {
		return nil, err
	}
	b.transport.ResponseHeaderTimeout = answerWithin
	b.client, err = minio.New(address.Host, &minio.Options{
		Creds: login, Secure: secure, Region: cfg.Region, Transport: b.transport, MaxRetries: maxAttempts,
	})
	return b, err
}

func loginOf(cfg BucketConfig) (*credentials.Credentials, error) {
	if cfg.UseRole {
		return credentials.NewIAM(""), nil
	}
	login := credentials.NewChainCredentials([]credentials.Provider{&credentials.EnvAWS{}, &credentials.FileAWSCredentials{}})
	if found, err := login.GetWithContext(nil); err != nil || found.AccessKeyID == "" {
		return nil, errors.New("the bucket has no credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or " +
			"AWS_SHARED_CREDENTIALS_FILE, or use the machine's role")
	}
	return login, nil
}

// Check returns why the bucket cannot be used now, or nil.
func (b *Bucket) Check(ctx context.Context) error {
	exists, err := b.client.BucketExists(ctx, b.name)
	if err == nil && !exists {
		return fmt.Errorf("the store has no bucket %q", b.name)
	}
	return err
}

// Close closes the connections that are not in use.
func (b *Bucket) Close() { b.transport.CloseIdleConnections() }

func (b *Bucket) key(name string) string { return path.Join(b.folder, name) }

func (b *Bucket) newContent() store.Content {
	return store.Content{Archive: path.Join(b.installation, ids.New(ids.Archive)), InBucket: true}
}

func (b *Bucket) put(ctx context.Context, name string, r io.Reader) (int64, error) {
	const unknownSize = -1
	info, err := b.client.PutObject(ctx, b.name, b.key(name), r, unknownSize,
		minio.PutObjectOptions{PartSize: partSize, ContentType: "application/zstd"})
	if err != nil {
		return 0, fault.New(client.CodeDiskUnavailable, "the files cannot be saved, as the bucket does not take them: %v", err)
	}
	return info.Size, nil
}

func (b *Bucket) get(ctx context.Context, name string) (io.ReadCloser, error) {
	object, _, _, err := minio.Core{Client: b.client}.GetObject(ctx, b.name, b.key(name), minio.GetObjectOptions{})
	if minio.ToErrorResponse(err).Code == minio.NoSuchKey {
		return nil, damaged(errors.New("their archive is not in the bucket"))
	}
	if err != nil {
		return nil, unavailable("the bucket does not give them: %v", err)
	}
	return object, nil
}

// remove leaves the archives of the broker that this one was restored from, which may still be running.
func (b *Bucket) remove(ctx context.Context, name string) error {
	if path.Dir(name) != b.installation {
		return nil
	}
	return b.client.RemoveObject(ctx, b.name, b.key(name), minio.RemoveObjectOptions{})
}

func (b *Bucket) list(ctx context.Context, before time.Time) (names []string, _ error) {
	own := minio.ListObjectsOptions{Prefix: b.key(b.installation) + "/", Recursive: true}
	for object := range b.client.ListObjectsIter(ctx, b.name, own) {
		if object.Err != nil {
			return nil, object.Err
		}
		if name := path.Base(object.Key); isArchiveFrom(name, before) {
			names = append(names, path.Join(b.installation, name))
		}
	}
	return names, nil
}

// abortUploads drops the parts of the uploads that were begun before a time, and never finished.
func (b *Bucket) abortUploads(ctx context.Context, before time.Time) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for upload := range b.client.ListIncompleteUploads(ctx, b.name, b.key(b.installation)+"/", true) {
		err := upload.Err
		if err == nil && isArchiveFrom(path.Base(upload.Key), before) {
			err = minio.Core{Client: b.client}.AbortMultipartUpload(ctx, b.name, upload.Key, upload.UploadID)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func isArchiveFrom(name string, before time.Time) bool {
	made, valid := ids.TimeOf(name)
	return valid && ids.PrefixOf(name) == ids.Archive && made.Before(before)
}
