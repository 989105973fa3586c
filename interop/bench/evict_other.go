//go:build !linux

package main

import "errors"

func evict(int, string) error {
	return errors.New("only Linux can drop a broker's files from the page cache")
}
