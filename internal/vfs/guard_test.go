package vfs

import (
	"errors"
	"fmt"
	"path/filepath"
	"testing"
)

func TestGuardSurvivesAShortenedFile(t *testing.T) {
	if err := With(OS, filepath.Join(t.TempDir(), "file"), Create, func(file File) error {
		if err := file.Truncate(4096); err != nil {
			return err
		}
		mapping, err := file.Map(4096)
		if err != nil {
			return err
		}
		err = file.Truncate(0)
		read := Guard(func() error { return fmt.Errorf("read %d", mapping.Bytes()[0]) })
		if write := mapping.Write([]byte("x"), 0); !errors.Is(read, ErrFault) || !errors.Is(write, ErrFault) {
			t.Errorf("a read gives %v, and a write %v", read, write)
		}
		return err
	}); err != nil {
		t.Fatal(err)
	}
}

func TestGuardPassesOtherPanicsOn(t *testing.T) {
	defer func() {
		if cause := recover(); cause != "bug" {
			t.Errorf("recovered %v", cause)
		}
	}()
	t.Errorf("Guard returned %v", Guard(func() error { panic("bug") }))
}
