// Package killloop sends SIGKILL to `silo serve` again and again, under gRPC producers
// and consumers. It records all that they are told, and then checks that history.
package killloop
