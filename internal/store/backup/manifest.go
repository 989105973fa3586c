package backup

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"slices"
	"strings"

	"github.com/silo/silo/internal/fault"
)

const (
	manifestName     = "manifest.json"
	spareName        = manifestName + ".bak" // the same bytes, written second
	manifestVersion  = 1
	maxManifestBytes = 16 << 20
)

// A manifest lists a backup's generations, oldest first. It names no piece, so its size does
// not depend on that of the log.
type manifest []Generation

// manifestFile is a manifest as it is stored. Every version must keep the name of the first field.
type manifestFile struct {
	Version     int             `json:"siloBackupVersion"`
	CRC         uint32          `json:"crc32"`
	Generations json.RawMessage `json:"generations"`
}

func (m manifest) encode() ([]byte, error) {
	generations, err := json.Marshal(append(manifest{}, m...))
	if err != nil {
		return nil, err
	}
	data, err := json.Marshal(manifestFile{Version: manifestVersion, CRC: crc32.ChecksumIEEE(generations), Generations: generations})
	if len(data) >= maxManifestBytes {
		return nil, fault.Invalid("the backup has too many generations (%d); expire old ones, or name another destination", len(m))
	}
	return append(data, '\n'), err
}

// stored is one of the two objects that hold the manifest.
type stored struct {
	data     []byte // nil if it is missing
	manifest manifest
	valid    bool
}

func readStored(ctx context.Context, storage Storage, name string) (stored, error) {
	data, err := storage.Get(ctx, name, []byte{}, maxManifestBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return stored{}, nil
	} else if err != nil {
		return stored{}, err
	}
	s := stored{data: data}
	var file manifestFile
	s.valid = json.Unmarshal(data, &file) == nil && file.Version == manifestVersion &&
		file.CRC == crc32.ChecksumIEEE(file.Generations) && json.Unmarshal(file.Generations, &s.manifest) == nil
	if file.Version > manifestVersion {
		return s, fault.New(fault.ErrUnsupported, "%s has format version %d, and this Silo reads only version %d; upgrade Silo", locate(storage, name), file.Version, manifestVersion)
	}
	return s, nil
}

// manifests is what a destination holds under both names.
type manifests struct{ main, spare stored }

// readManifests returns an error unless storage has a valid manifest, or is empty.
func readManifests(ctx context.Context, storage Storage) (m manifests, err error) {
	if m.main, err = readStored(ctx, storage, manifestName); err != nil {
		return m, err
	}
	if m.spare, err = readStored(ctx, storage, spareName); err != nil || m.exists() {
		return m, err
	}
	return m, checkEmpty(ctx, storage)
}

func (m manifests) exists() bool { return m.main.valid || m.spare.valid }

func (m manifests) best() manifest {
	if m.main.valid {
		return m.main.manifest
	}
	return m.spare.manifest
}

// checkEmpty explains what is in a storage without a valid manifest, if anything is.
func checkEmpty(ctx context.Context, storage Storage) error {
	var lost bool
	for name, err := range storage.List(ctx, "") {
		switch {
		case err != nil:
			return err
		case name == manifestName || name == spareName:
			lost = true
		case name == pieceFolder || name == bundleFolder || name == scratchFolder:
			ours, foreign, err := sampleFolder(ctx, storage, name)
			if err != nil {
				return err
			} else if foreign != "" {
				return notABackup(storage, name+"/"+foreign)
			}
			lost = lost || ours && name != scratchFolder
		case name != LockName && name != "lost+found" && !isHidden(name):
			return notABackup(storage, name)
		}
	}
	if !lost {
		return nil
	}
	return &Damage{
		Where: locate(storage, manifestName), Problem: "is missing or damaged, and so is " + spareName,
		Cure: "put either back from an earlier version, or back up to a new destination; `silo dump` reads the files in log/",
	}
}

// sampleFolder returns whether the first name in a folder is one that a backup writes, or else that name.
func sampleFolder(ctx context.Context, storage Storage, folder string) (ours bool, foreign string, err error) {
	for name, err := range storage.List(ctx, folder) {
		_, isPiece := parsePiece(name)
		_, isBundle := parseBundle(name)
		if isPiece || isBundle || slices.Contains([]string{manifestName, spareName}, name) {
			return true, "", err
		} else if !isHidden(name) {
			return false, name, err
		}
	}
	return false, "", nil
}

// isHidden reports whether a name is of the kind that file systems and desktops leave everywhere.
func isHidden(name string) bool { return strings.HasPrefix(name, ".") }

func notABackup(storage Storage, name string) error {
	return fault.Invalid("%s is not a backup: it has no valid %s, and holds other things such as %q; check the location and the order of the arguments (a first backup needs an empty place)",
		storage, manifestName, name)
}

// Damage is the error for a backup that lacks an object, or has a bad one.
type Damage struct {
	Where, Problem, Cure string
}

func (d *Damage) Error() string { return fmt.Sprintf("%s %s; %s", d.Where, d.Problem, d.Cure) }

func isDamage(err error) bool {
	_, damaged := errors.AsType[*Damage](err)
	return damaged
}

func locate(storage Storage, name string) string {
	return strings.TrimSuffix(storage.String(), "/") + "/" + name
}
