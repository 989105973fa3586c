// Package javagrpc tests `silo serve` with RocketMQ's gRPC client for Java,
// rocketmq-client-java. The scenarios are in ../src/grpc.
package javagrpc
