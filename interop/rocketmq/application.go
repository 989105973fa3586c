package rocketmq

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"sync"
)

// building keeps two builds from fetching the same jars at once, which Maven does not guard against.
var building sync.Mutex

// Application is [Command] for a program with a Maven project, and so a class path, of its own.
// It first builds a profile of the project, which must write target/PROFILE/classpath.
func Application(ctx context.Context, project, profile, home, mainClass string, args ...string) (*exec.Cmd, error) {
	project, err := filepath.Abs(project)
	if err != nil {
		return nil, err
	}
	building.Lock()
	defer building.Unlock()
	build := exec.CommandContext(ctx, "mvn", "--quiet", "--batch-mode", "compile", "--activate-profiles="+profile)
	build.Dir = project
	if out, err := build.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("build the profile %s of %s (needs Maven and JDK 17): %w\n%s", profile, project, err, out)
	}
	classpath, err := readClasspath(filepath.Join(project, "target", profile))
	if err != nil {
		return nil, err
	}
	return command(ctx, classpath, home, nil, mainClass, args)
}
