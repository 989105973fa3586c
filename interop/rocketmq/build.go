// Package rocketmq runs Apache RocketMQ's own code in a JVM, as a peer for
// tests and benchmarks. It needs Maven and a JDK of version 17 or later, and a
// working directory inside the interop module.
package rocketmq

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Version names a release of RocketMQ on Maven Central.
type Version string

// The newest release of each line that Silo supports.
const (
	V4 Version = "4.9.8"
	V5 Version = "5.5.1"
)

// Versions lists the releases that Silo is tested against.
func Versions() []Version { return []Version{V4, V5} }

// The newest release of each line for which Maven Central also has the broker,
// the name server, the client and the tools.
const (
	ServerV4 Version = "4.9.7"
	ServerV5 Version = "5.5.0"
)

// ServerVersions lists the releases that can run as servers and clients.
func ServerVersions() []Version { return []Version{ServerV4, ServerV5} }

// GRPCClient is the release of rocketmq-client-java. Its class path also has
// the classic client of [ServerV5], and no store.
const GRPCClient Version = "5.2.2"

func (v Version) hasServers() bool { return slices.Contains(ServerVersions(), v) }

// Classpath returns the class path of the driver and of that release's jars,
// which for [ServerVersions] include the client and the tools.
// It runs Maven only if the Java sources changed since the last build.
func Classpath(ctx context.Context, v Version) (string, error) {
	project, err := projectDir()
	if err != nil {
		return "", err
	}
	target := filepath.Join(project, "target", string(v))
	if err := os.MkdirAll(target, 0o755); err != nil {
		return "", err
	}

	// Parallel tests, also those of other packages, share one build.
	lock, err := os.Create(filepath.Join(project, "target", "lock"))
	if err != nil {
		return "", err
	}
	defer func() { _ = lock.Close() }()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return "", fmt.Errorf("lock %s: %w", lock.Name(), err)
	}

	sum, err := hashSources(project, v)
	if err != nil {
		return "", err
	}
	stamp := filepath.Join(target, "sources.sha256")
	if built, err := os.ReadFile(stamp); err == nil && string(built) == sum {
		if classpath, err := readClasspath(target); err == nil {
			return classpath, nil
		}
	}
	if err := compile(ctx, project, v); err != nil {
		return "", err
	}
	if err := os.WriteFile(stamp, []byte(sum), 0o644); err != nil {
		return "", err
	}
	return readClasspath(target)
}

func compile(ctx context.Context, project string, v Version) error {
	major, _, _ := strings.Cut(string(v), ".")
	cmd := exec.CommandContext(ctx, "mvn", "--quiet", "--batch-mode", "compile",
		"-Drocketmq.version="+string(v), "-Drocketmq.major="+major)
	if v.hasServers() {
		cmd.Args = append(cmd.Args, "--activate-profiles=servers")
	}
	switch v {
	case ServerV5:
		cmd.Args = append(cmd.Args, "--activate-profiles=proxy")
	case GRPCClient:
		cmd.Args = append(cmd.Args, "--file=pom-grpc.xml", "-Dclassic.version="+string(ServerV5))
	}
	cmd.Dir = project
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("build the driver for RocketMQ %s (needs Maven and JDK 17): %w\n%s", v, err, out)
	}
	return nil
}

// readClasspath fails if a jar has left Maven's repository since the build.
func readClasspath(target string) (string, error) {
	jars, err := os.ReadFile(filepath.Join(target, "classpath"))
	if err != nil {
		return "", err
	}
	classpath := filepath.Join(target, "classes") + string(filepath.ListSeparator) + string(jars)
	for _, path := range filepath.SplitList(classpath) {
		if _, err := os.Stat(path); err != nil {
			return "", err
		}
	}
	return classpath, nil
}

func hashSources(project string, v Version) (string, error) {
	var all []byte
	tree := os.DirFS(project)
	for _, root := range []string{"pom.xml", "pom-grpc.xml", "src"} {
		err := fs.WalkDir(tree, root, func(path string, entry fs.DirEntry, err error) error {
			if path == "src/grpc" && v != GRPCClient {
				return fs.SkipDir
			}
			if err != nil || entry.IsDir() {
				return err
			}
			text, err := fs.ReadFile(tree, path)
			all = fmt.Appendf(all, "%s %d\n%s", path, len(text), text)
			return err
		})
		if err != nil {
			return "", err
		}
	}
	return fmt.Sprintf("%x", sha256.Sum256(all)), nil
}

func projectDir() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "pom.xml")); err == nil {
			return dir, nil
		}
	}
	return "", errors.New("no pom.xml in or above the working directory: run this from interop/")
}
