package javagrpc

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/silo/silo/internal/server/grpc/rocketmqpb"
	"github.com/silo/silo/interop/rocketmq"
	"github.com/silo/silo/interop/siloserve"
)

func TestProtoAgreesWithTheClient(t *testing.T) {
	t.Parallel()
	cmd, err := rocketmq.Command(t.Context(), rocketmq.GRPCClient, t.TempDir(), nil, "silo.grpc.Descriptors")
	must(t, err)
	cmd.Stderr = siloserve.LogOnFailure(t, "the client")
	encoded, err := cmd.Output()
	must(t, err)
	var set descriptorpb.FileDescriptorSet
	must(t, proto.Unmarshal(encoded, &set))
	files, err := protodesc.NewFiles(&set)
	must(t, err)

	// This also shows that the client calls the service by the name that Silo serves.
	service, err := files.FindDescriptorByName(rocketmqpb.ServiceName)
	must(t, err)
	theirs := outline{pkg: service.ParentFile().Package(), parts: map[string]string{}}
	files.RangeFilesByPackage(theirs.pkg, func(file protoreflect.FileDescriptor) bool {
		theirs.addFile(file)
		return true
	})

	file := new(rocketmqpb.Message).ProtoReflect().Descriptor().ParentFile()
	ours := outline{pkg: file.Package(), parts: map[string]string{}}
	ours.addFile(file)

	if diff := cmp.Diff(theirs.parts, ours.parts); diff != "" {
		t.Errorf("messaging.proto (+) differs from the client's descriptors (-):\n%s", diff)
	}
	t.Logf("compared %d messages, fields, enums, values and methods", len(theirs.parts))
}

// An outline describes each part of a proto package by its name. It leaves out
// the package's own name, which is never sent.
type outline struct {
	pkg   protoreflect.FullName
	parts map[string]string
}

func (o outline) name(d protoreflect.Descriptor) string {
	return strings.TrimPrefix(string(d.FullName()), string(o.pkg)+".")
}

func (o outline) addFile(file protoreflect.FileDescriptor) {
	o.addEnums(file.Enums())
	o.addMessages(file.Messages())
	for i := range file.Services().Len() {
		methods := file.Services().Get(i).Methods()
		for j := range methods.Len() {
			m := methods.Get(j)
			o.parts[o.name(m)] = fmt.Sprintf("rpc from %s (stream: %t) to %s (stream: %t)",
				o.name(m.Input()), m.IsStreamingClient(), o.name(m.Output()), m.IsStreamingServer())
		}
	}
}

func (o outline) addEnums(enums protoreflect.EnumDescriptors) {
	for i := range enums.Len() {
		enum := enums.Get(i)
		o.parts[o.name(enum)] = fmt.Sprintf("enum (closed: %t)", enum.IsClosed())
		for j := range enum.Values().Len() {
			value := enum.Values().Get(j)
			o.parts[o.name(enum)+"."+string(value.Name())] = fmt.Sprint("value ", value.Number())
		}
	}
}

func (o outline) addMessages(messages protoreflect.MessageDescriptors) {
	for i := range messages.Len() {
		message := messages.Get(i)
		o.parts[o.name(message)] = fmt.Sprintf("message (map entry: %t)", message.IsMapEntry())
		for j := range message.Fields().Len() {
			field := message.Fields().Get(j)
			o.parts[o.name(field)] = o.describe(field)
		}
		o.addEnums(message.Enums())
		o.addMessages(message.Messages())
	}
}

func (o outline) describe(field protoreflect.FieldDescriptor) string {
	text := fmt.Sprintf("field %d, %s %s (presence: %t, packed: %t)", field.Number(), field.Cardinality(), field.Kind(), field.HasPresence(), field.IsPacked())
	switch {
	case field.Message() != nil:
		text += " " + o.name(field.Message())
	case field.Enum() != nil:
		text += " " + o.name(field.Enum())
	}
	if oneof := field.ContainingOneof(); oneof != nil {
		text += " in oneof " + string(oneof.Name())
	}
	return text
}
