//go:build !linux

package chaos

import "testing"

func TestFaultsLoseNothing(t *testing.T) { t.Skip("this test needs Linux's network namespaces") }
