package backup

import (
	"archive/zip"
	"bytes"
	"cmp"
	"compress/flate"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/silo/silo/internal/store/checkpoint"
)

const (
	bundleFolder   = "files"
	bundleFormat   = "%013d-%d-%d-%08x.zip"
	maxBundleBytes = 1 << 30
	factsName      = "bundle.json"
	// unknownEnd is the end of a bundle that is ahead of all that could be copied.
	unknownEnd = math.MaxInt64
)

// A bundleRef is what a bundle's name says.
type bundleRef struct {
	time       int64 // when its files had all been read
	end        int64 // the log had not passed this offset by then
	generation int
	crc        uint32 // of the whole object
}

func (ref bundleRef) name() string {
	return bundleFolder + "/" + fmt.Sprintf(bundleFormat, ref.time, ref.end, ref.generation, ref.crc)
}

func parseBundle(name string) (b bundleRef, ok bool) {
	_, err := fmt.Sscanf(name, "%d-%d-%d-%x.zip", &b.time, &b.end, &b.generation, &b.crc)
	return b, err == nil && b.name() == bundleFolder+"/"+name
}

// newestBundle returns the bundle that the manifest names.
func (g Generation) newestBundle() (bundleRef, bool) {
	return parseBundle(strings.TrimPrefix(g.Bundle, bundleFolder+"/"))
}

// BundleTime returns when the consumer offsets in the generation's newest bundle were copied, or 0
// if it has none that a restore can use. A bundle is made only if something beside the log has
// changed, so that of an idle store may be old.
func (g Generation) BundleTime() int64 {
	newest, found := g.newestBundle()
	if !found || newest.end == unknownEnd {
		return 0
	}
	return newest.time
}

// listBundles returns all bundles, oldest first. It passes over other names.
func listBundles(ctx context.Context, storage Storage) (all []bundleRef, err error) {
	for name, err := range storage.List(ctx, bundleFolder) {
		if err != nil {
			return nil, err
		}
		if b, ok := parseBundle(name); ok {
			all = append(all, b)
		}
	}
	sortBundles(all)
	return all, nil
}

func sortBundles(all []bundleRef) {
	slices.SortFunc(all, func(a, b bundleRef) int { return cmp.Or(cmp.Compare(a.time, b.time), cmp.Compare(a.end, b.end)) })
}

// bundlesOf returns the bundles that are true of a generation, oldest first. They include
// the one that the manifest names, even if it is missing.
func bundlesOf(g Generation, all []bundleRef) (own []bundleRef) {
	for _, b := range all {
		if b.end >= g.Start && g.has(b.generation, b.end) || b.end == unknownEnd && b.generation == g.Number {
			own = append(own, b)
		}
	}
	if newest, found := g.newestBundle(); found && !slices.Contains(own, newest) {
		own = append(own, newest)
		sortBundles(own)
	}
	return own
}

// A bundle is a copy of what lies beside the log. It is stored as a zip file.
type bundle struct {
	bundleRef
	facts
	state checkpoint.State  // see recovery.Outline
	files map[string][]byte // by path in the store
}

// facts is the part of a bundle that no file of the store holds as it is.
type facts struct {
	BySilo  bool `json:"bySilo"`
	Crashed bool `json:"crashed"`
	// The times of RocketMQ's checkpoint file.
	LogTime    int64 `json:"logTime"`
	QueuesTime int64 `json:"queuesTime"`
	// TimerLogBytes is the size of a file of RocketMQ's timer log, or 0.
	TimerLogBytes int64 `json:"timerLogBytes"`
	// Skipped lists the directories of the store that a backup does not copy, though they are in use.
	Skipped []string `json:"skipped,omitempty"`
}

// entries returns all that goes into the zip file.
func (b *bundle) entries() (map[string][]byte, error) {
	entries := maps.Clone(b.files)
	entries[checkpoint.StateFile] = checkpoint.EncodeState(b.state)
	var err error
	entries[factsName], err = json.Marshal(b.facts)
	var size int
	for _, contents := range entries {
		size += len(contents)
	}
	if size > maxBundleBytes { // no restore would read it
		return nil, fmt.Errorf("the files beside the log have %d bytes, and a backup takes at most %d; move what the broker does not need out of %s/", size, maxBundleBytes, checkpoint.ConfigDir)
	}
	return entries, err
}

func digestOf(entries map[string][]byte) string {
	hash := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		hash.Write(fmt.Appendf(nil, "%q %d\n", name, len(entries[name])))
		hash.Write(entries[name])
	}
	return hex.EncodeToString(hash.Sum(nil)[:16])
}

func zipOf(entries map[string][]byte, modified time.Time) ([]byte, error) {
	var out bytes.Buffer
	archive := zip.NewWriter(&out)
	compressor, _ := flate.NewWriter(nil, flate.BestSpeed) // only a wrong level fails
	archive.RegisterCompressor(zip.Deflate, func(w io.Writer) (io.WriteCloser, error) {
		compressor.Reset(w)
		return compressor, nil
	})
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		w, err := archive.CreateHeader(&zip.FileHeader{Name: name, Method: zip.Deflate, Modified: modified})
		if err != nil {
			return nil, err
		}
		if _, err := w.Write(entries[name]); err != nil {
			return nil, err
		}
	}
	err := archive.Close()
	return out.Bytes(), err
}

// fetch reads a bundle, and checks it.
func (ref bundleRef) fetch(ctx context.Context, storage Storage) (*bundle, error) {
	damage := &Damage{
		Where: locate(storage, ref.name()), Problem: "is missing",
		Cure: "`silo backup --repair` drops a bad bundle and makes a new one, and `silo restore --skip-damaged` uses older topics and offsets",
	}
	data, err := storage.Get(ctx, ref.name(), nil, maxBundleBytes)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, damage
	case err != nil:
		return nil, err
	case sum(0, data) != ref.crc:
		damage.Problem = "fails its CRC"
		return nil, damage
	}
	b := &bundle{bundleRef: ref, files: map[string][]byte{}}
	if err := b.unzip(data); err != nil {
		return nil, fmt.Errorf("reading %s: %w", damage.Where, err)
	}
	return b, nil
}

func (b *bundle) unzip(data []byte) error {
	archive, err := zip.NewReader(bytes.NewReader(data), int64(len(data)))
	if err != nil {
		return err
	}
	left := uint64(maxBundleBytes)
	for _, file := range archive.File {
		if file.UncompressedSize64 > left {
			return fmt.Errorf("its files have more than %d bytes", maxBundleBytes)
		}
		left -= file.UncompressedSize64
		contents, err := extract(file)
		if err != nil {
			return err
		}
		if err := b.add(file.Name, contents); err != nil {
			return err
		}
	}
	return nil
}

// extract does not go through fs.FS, which refuses some of the names that a file can have.
func extract(file *zip.File) ([]byte, error) {
	r, err := file.Open()
	if err != nil {
		return nil, err
	}
	contents := make([]byte, file.UncompressedSize64)
	_, err = io.ReadFull(r, contents)
	return contents, errors.Join(err, r.Close())
}

func (b *bundle) add(name string, contents []byte) error {
	switch {
	case name == factsName:
		return json.Unmarshal(contents, &b.facts)
	case name == checkpoint.StateFile:
		state, err := checkpoint.DecodeState(contents)
		if err != nil {
			return err
		}
		b.state = *state
	case name == checkpoint.EpochFile, name == checkpoint.IdentityFile: // see otherFiles
	case isCopied(name):
		b.files[name] = contents
	default:
		return fmt.Errorf("it has the file %q, which this Silo does not know; upgrade Silo", name)
	}
	return nil
}
