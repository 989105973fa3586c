package record

import (
	"encoding/hex"
	"net/netip"

	"github.com/silo/silo/internal/fault"
)

// FormatID returns RocketMQ's offset message id.
func FormatID(storeHost netip.AddrPort, logOffset int64) string {
	return string(AppendID(make([]byte, 0, 64), storeHost, logOffset))
}

// AppendID appends what FormatID returns.
func AppendID(dst []byte, storeHost netip.AddrPort, logOffset int64) []byte {
	const digits = "0123456789ABCDEF"
	var id [8 + ipv6Extra + 8]byte
	rest, _ := putHost(id[:], &storeHost)
	be.PutUint64(rest, uint64(logOffset))
	for _, b := range id[:len(id)-len(rest)+8] {
		dst = append(dst, digits[b>>4], digits[b&0xF])
	}
	return dst
}

// ParseID is the inverse of FormatID. It accepts upper and lower case.
func ParseID(id string) (storeHost netip.AddrPort, logOffset int64, err error) {
	raw, err := hex.DecodeString(id)
	if err != nil || len(raw) != 16 && len(raw) != 28 {
		return storeHost, 0, fault.Invalid("%.60q is not an offset message id, which has 32 or 56 hexadecimal digits", id)
	}
	return parseHost(raw[:len(raw)-8]), int64(be.Uint64(raw[len(raw)-8:])), nil
}
