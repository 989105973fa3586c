package soak

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// sample is what a process and its directory take up at one moment.
type sample struct{ anonMiB, descriptors, mappings, goroutines, diskMiB, files float64 }

// growth is how far the last quarter's mean may lie above the second's, besides
// a measure's own slack.
const growth = 0.10

var measures = []struct {
	name  string
	of    func(sample) float64
	slack float64
}{
	{"RssAnon MiB", func(s sample) float64 { return s.anonMiB }, 1},
	{"descriptors", func(s sample) float64 { return s.descriptors }, 4},
	{"mappings", func(s sample) float64 { return s.mappings }, 4},
	{"goroutines", func(s sample) float64 { return s.goroutines }, 4},
	{"disk MiB", func(s sample) float64 { return s.diskMiB }, 1},
	{"files", func(s sample) float64 { return s.files }, 4},
}

func (s sample) String() string {
	var parts []string
	for _, m := range measures {
		parts = append(parts, fmt.Sprintf("%s %.4g", m.name, m.of(s)))
	}
	return strings.Join(parts, ", ")
}

func (n *node) latest() sample { return n.samples[len(n.samples)-1] }

func (n *node) sample(scraped metrics) {
	proc := fmt.Sprint("/proc/", n.Pid)
	status, statusErr := os.ReadFile(proc + "/status")
	mappings, mappingsErr := os.ReadFile(proc + "/maps")
	descriptors, descriptorsErr := os.ReadDir(proc + "/fd")
	must(n.t, errors.Join(statusErr, mappingsErr, descriptorsErr))
	_, rest, _ := strings.Cut(string(status), "RssAnon:")
	var kiB float64
	_, err := fmt.Sscan(rest, &kiB)
	must(n.t, err)
	s := sample{
		anonMiB: kiB / 1024, descriptors: float64(len(descriptors)),
		mappings: float64(bytes.Count(mappings, []byte("\n"))), goroutines: scraped["go_goroutines"],
	}
	must(n.t, fs.WalkDir(os.DirFS(n.dir), ".", func(path string, file fs.DirEntry, err error) error {
		if err != nil || file.IsDir() {
			return err
		}
		info, err := file.Info()
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return err
		}
		n.seen[path] = true
		s.files++
		s.diskMiB += float64(info.Sys().(*syscall.Stat_t).Blocks) * 512 / (1 << 20)
		return nil
	}))
	n.samples = append(n.samples, s)
}

// expiring is the directories from which retention removes files.
var expiring = []string{"commitlog", "consumequeue", "index"}

// removed counts the files below a directory that were seen and have gone.
func (n *node) removed(dir string) (count int) {
	for path := range n.seen {
		if !strings.HasPrefix(path, dir+"/") {
			continue
		}
		if _, err := os.Stat(filepath.Join(n.dir, path)); errors.Is(err, fs.ErrNotExist) {
			count++
		}
	}
	return count
}

func (n *node) expiredEachKind() error {
	for _, dir := range expiring {
		if n.removed(dir) == 0 {
			return fmt.Errorf("the %s has removed no file from %s", n.name, dir)
		}
	}
	return nil
}

// judgeGrowth goes by means, since all figures rise and fall with the rounds of retention.
func (n *node) judgeGrowth() {
	for _, dir := range expiring {
		n.t.Logf("the %s removed %d files from %s", n.name, n.removed(dir), dir)
	}
	for _, m := range measures {
		var sums, counts [4]float64
		var peak float64
		for i, s := range n.samples {
			quarter := i * 4 / len(n.samples)
			sums[quarter] += m.of(s)
			counts[quarter]++
			peak = max(peak, m.of(s))
		}
		mean := func(quarter int) float64 { return sums[quarter] / counts[quarter] }
		n.t.Logf("%-7s %-11s by quarter %6.1f %6.1f %6.1f %6.1f, peak %6.1f", n.name, m.name, mean(0), mean(1), mean(2), mean(3), peak)
		if *duration >= longRun && mean(3) > mean(1)*(1+growth)+m.slack {
			n.t.Errorf("the %s grows: %s went from %.1f to %.1f", n.name, m.name, mean(1), mean(3))
		}
	}
}
