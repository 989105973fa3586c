package s3

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"

	"github.com/minio/minio-go/v7"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/notify"
)

const maxAttempts = 10 // as Amazon recommends

// errChanged is the answer to a conditional write whose condition does not hold.
var errChanged = errors.New("the object has changed since it was read")

// final is an error that retry hands to the caller as it is.
type final struct{ error }

// retry calls attempt until it succeeds or fails for good, and explains the failure.
//
// minio-go's own retries are off. They end with an answer's header, so they miss a body that
// is cut short. They also skip conflicts and the lookup of the region, and can't check the lease.
func (b *Bucket) retry(ctx context.Context, verb, name string, attempt func() error) error {
	pause := b.timing.firstPause
	for n := 1; ctx.Err() == nil; n++ {
		err := attempt()
		if err == nil {
			return nil
		}
		if known, ok := errors.AsType[final](err); ok {
			return known.error
		}
		if ctx.Err() != nil {
			break
		}
		failure := fmt.Sprintf("cannot %s %s at %s", verb, b.path(name), b.endpoint)
		if n == 1 && refusesKeys(err) {
			b.keys.expire() // they may have been rotated since they were read
			continue
		}
		if cure := b.cure(verb, err); cure != "" {
			return fault.Invalid("%s: %s; %s", failure, b.describe(err), cure)
		}
		if !transient(err) {
			return fmt.Errorf("%s: %s", failure, b.describe(err))
		}
		if n == maxAttempts {
			return fmt.Errorf("%s, after %d attempts: %s; check the server and the network", failure, n, b.describe(err))
		}
		if n > 1 { // S3 fails a request now and then, which is no news
			b.logger.Warn("an S3 request failed; trying again", "request", verb, "object", b.path(name), "attempt", n, "error", b.describe(err))
		}
		notify.Sleep(ctx, pause/2+rand.N(pause/2))
		pause = min(2*pause, b.timing.maxPause)
	}
	return context.Cause(ctx)
}

// status returns the HTTP status of an error, or 0 if it is not the server's answer.
func status(err error) int { return minio.ToErrorResponse(err).StatusCode }

func missing(err error) bool { return minio.ToErrorResponse(err).Code == minio.NoSuchKey }

func refusesKeys(err error) bool {
	return status(err) == http.StatusForbidden || strings.Contains(minio.ToErrorResponse(err).Code, "Token")
}

func transient(err error) bool {
	switch minio.ToErrorResponse(err).Code {
	case "RequestTimeout", "BadDigest", "IncompleteBody", "SlowDown", "ConditionalRequestConflict", "OperationAborted":
		return true
	}
	s := status(err)
	return s == 0 || s == http.StatusRequestTimeout || s == http.StatusTooManyRequests || s >= 500 && s != http.StatusNotImplemented
}

// describe returns an error as one line without secrets. The server's words are quoted.
func (b *Bucket) describe(err error) string {
	answer := minio.ToErrorResponse(err)
	if answer.StatusCode == 0 {
		return b.keys.redact(err.Error())
	}
	if answer.Code == fmt.Sprint(answer.StatusCode, " ", http.StatusText(answer.StatusCode)) {
		// The answer is not S3's. It may be a proxy's page, with a part of the request in it.
		return "the server answered " + answer.Code
	}
	return fmt.Sprintf("the server answered %d %.300q", answer.StatusCode, b.keys.redact(answer.Code+": "+answer.Message))
}

var permissions = map[string]string{
	"read":   "s3:GetObject and s3:ListBucket", // without the second, a missing object is denied too
	"list":   "s3:ListBucket",
	"write":  "s3:PutObject, s3:GetObject and s3:ListBucket",
	"delete": "s3:DeleteObject",
}

// cure returns what the user must change, or "" if the settings are not the cause.
func (b *Bucket) cure(verb string, err error) string {
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return "check the endpoint's name, or name its certificate authority in AWS_CA_BUNDLE"
	}
	if errors.Is(err, http.ErrSchemeMismatch) {
		return "for a server without TLS, start the endpoint with http://"
	}
	answer := minio.ToErrorResponse(err)
	switch answer.Code {
	case "NoSuchBucket":
		return fmt.Sprintf("create the bucket %q, or check its name and the endpoint", b.name)
	case "InvalidAccessKeyId":
		return "check the access key, which comes from " + b.keys.origin
	case "SignatureDoesNotMatch":
		return "check the secret key, which comes from " + b.keys.origin
	case "ExpiredToken", "InvalidToken", "TokenRefreshRequired":
		return "renew the temporary credentials, which come from " + b.keys.origin
	case "RequestTimeTooSkewed":
		return "this machine's clock and the server's differ too much, so set the one that is wrong"
	case "AuthorizationHeaderMalformed", "InvalidRegion", "PermanentRedirect":
		if answer.Region != "" {
			return fmt.Sprintf("set AWS_REGION to %q", answer.Region)
		}
		return "set AWS_REGION to the bucket's region"
	case "InvalidObjectState":
		return "the object is archived, so restore it to a storage class that can be read"
	}
	if answer.StatusCode == http.StatusForbidden || answer.StatusCode == http.StatusUnauthorized {
		return fmt.Sprintf("allow %s for the credentials from %s", permissions[verb], b.keys.origin)
	}
	return ""
}
