package broker

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/silo/silo/internal/fault"
)

// readCertificate sets up TLS, which is always offered, because RocketMQ 5's Java and Go clients use it by default.
func (s *settings) readCertificate() error {
	// gRPC clients insist on h2. Remoting clients name no protocol, and then none is negotiated.
	s.tls = &tls.Config{MinVersion: tls.VersionTLS12, NextProtos: []string{"h2"}}
	if s.TLSCertFile == "" && s.TLSKeyFile == "" && !s.TLSRequired {
		made := sync.OnceValues(selfSigned)
		s.tls.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return made() }
		return nil
	} else if s.TLSCertFile == "" || s.TLSKeyFile == "" {
		return fault.Invalid("TLS needs both a certificate and its key (--tls-cert, --tls-key)")
	}
	s.tls.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return s.certificate.Load(), nil }
	return s.loadCertificate()
}

// loadCertificate reads the certificate that new connections get, on every port.
func (s *settings) loadCertificate() error {
	chain, chainErr := readPEM(s.TLSCertFile)
	key, keyErr := readPEM(s.TLSKeyFile)
	certificate, err := tls.X509KeyPair(chain, key)
	if err = cmp.Or(chainErr, keyErr, err); err != nil {
		return fmt.Errorf("reading the TLS certificate %s and its key %s: %w", s.TLSCertFile, s.TLSKeyFile, err)
	}
	s.certificate.Store(&certificate)
	return nil
}

// readPEM removes a byte-order mark, which would hide the file's first block.
func readPEM(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if err == nil {
		data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	}
	return data, err
}

// selfSigned makes a certificate for clients that encrypt, and don't check whom they talk to.
func selfSigned() (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:  pkix.Name{CommonName: "Silo (self-signed)"},
		DNSNames: []string{"localhost"}, IPAddresses: []net.IP{net.ParseIP(loopback), net.IPv6loopback},
		NotBefore: time.Now().AddDate(0, 0, -1), NotAfter: time.Now().AddDate(10, 0, 0),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	if err != nil {
		return nil, err
	}
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, nil
}
