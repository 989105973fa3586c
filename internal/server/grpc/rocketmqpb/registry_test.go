package rocketmqpb

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
)

// A program that links the broker and RocketMQ's Go SDK would panic at its start if both
// registered a file or a name.
func TestNothingIsRegisteredUnderRocketMQsNames(t *testing.T) {
	ours := 0
	protoregistry.GlobalFiles.RangeFiles(func(file protoreflect.FileDescriptor) bool {
		switch name, path := string(file.Package()), file.Path(); {
		case strings.HasPrefix(name, "silo.") && strings.HasPrefix(path, "silo/"):
			ours++
		case name != "google.protobuf":
			t.Errorf("the file %s registers the package %s", path, name)
		}
		return true
	})
	if ours != 1 {
		t.Errorf("%d of Silo's files are registered, want 1", ours)
	}
}
