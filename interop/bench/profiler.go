package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
)

// A profiler saves the profiles of a `silo serve` in dir. Without a dir it does nothing.
type profiler struct{ addr, dir string }

// pprofFlags returns what `silo serve` needs for a profiler with that dir.
func pprofFlags(dir string) []string {
	if dir == "" {
		return nil
	}
	return []string{"--http", "127.0.0.1:0", "--pprof"}
}

// save fetches the profile at a path under /debug/pprof/, and names its file after a row.
func (p profiler) save(ctx context.Context, row, path string) error {
	if p.dir == "" {
		return nil
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+p.addr+"/debug/pprof/"+path, nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	data, err := io.ReadAll(response.Body)
	if err = errors.Join(err, response.Body.Close()); err != nil {
		return err
	}
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", request.URL, response.Status)
	}
	if err := os.MkdirAll(p.dir, 0o755); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(p.dir, strings.ReplaceAll(row, "/", "-")+".pprof"), data, 0o644)
}
