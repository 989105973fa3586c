package admin

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"os"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// The environment variables that name an account.
const (
	AccessKeyVariable = "SILO_ACCESS_KEY"
	SecretKeyVariable = "SILO_SECRET_KEY"
)

// Credentials are the keys of an account in plain_acl.yml, or the name and password of a user of ACL 2.0.
type Credentials struct{ AccessKey, SecretKey string }

// ReadCredentials reads a file like RocketMQ's conf/tools.yml. Its errors quote nothing from
// the file, since any part of it may be the secret.
func ReadCredentials(path string) (Credentials, error) {
	text, err := readText(path)
	if err != nil {
		return Credentials{}, fmt.Errorf("can't read the credentials: %w", err)
	}
	var found Credentials
	var values map[string]string
	err = yaml.Unmarshal(text, &values)
	for name, value := range values {
		switch strings.ToLower(name) {
		case "accesskey":
			found.AccessKey = value
		case "secretkey":
			found.SecretKey = value
		}
	}
	if err != nil || len(values) != 2 || found.AccessKey == "" || found.SecretKey == "" {
		return Credentials{}, fmt.Errorf(`%s must be YAML with just the two lines "accessKey: NAME" and "secretKey: SECRET"; put a value with special characters in single quotes`, path)
	}
	return found, nil
}

// LoadTLS returns the settings for TLS. They trust the authorities in caFile, or without one the system's.
func LoadTLS(caFile string, insecure bool) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12, InsecureSkipVerify: insecure}
	if caFile == "" {
		return config, nil
	}
	text, err := readText(caFile)
	if err != nil {
		return nil, fmt.Errorf("can't read the certificates of --tls-ca: %w", err)
	}
	config.RootCAs = x509.NewCertPool()
	if !config.RootCAs.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("%s has no certificate; --tls-ca takes a PEM file, with lines such as -----BEGIN CERTIFICATE-----", caFile)
	}
	return config, nil
}

// tlsFor returns the settings for one server, whose certificate must name its host.
func tlsFor(config *tls.Config, addr string) *tls.Config {
	if config == nil {
		return nil
	}
	config = config.Clone()
	config.ServerName, _, _ = net.SplitHostPort(addr) // dialling reports a bad address
	return config
}

// maxFileBytes is several times the size of a system's bundle of authorities.
const maxFileBytes = 1 << 20

// readText returns a small file as UTF-8, without a byte-order mark.
func readText(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxFileBytes+1))
	if len(text) > maxFileBytes {
		return nil, fmt.Errorf("%s has more than %d MiB, so it must be another file", path, maxFileBytes>>20)
	}
	return text, err
}
