// Package rocketmqpb is the messages of RocketMQ 5's gRPC protocol, generated from
// messaging.proto. Generating them again needs protoc, and protoc-gen-go in the version
// that go.mod has of google.golang.org/protobuf.
//
// There are no generated stubs for the service, because they would put the name of
// Silo's own proto package on the wire. A method's path is "/" + [ServiceName] + "/" + its name.
package rocketmqpb

// The virtual folder keeps the file's registered name apart from those of other programs.
//go:generate protoc --proto_path=silo/rocketmq=. --go_out=../../../.. --go_opt=module=github.com/silo/silo silo/rocketmq/messaging.proto

// ServiceName is the name by which clients call MessagingService.
const ServiceName = "apache.rocketmq.v2.MessagingService"
