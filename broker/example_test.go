package broker_test

import (
	"context"
	"fmt"
	"log"
	"net"
	"os"

	"github.com/silo/silo"
	"github.com/silo/silo/broker"
)

// A test gets a broker of its own on free ports, and can fill or inspect its store directly.
func ExampleStart() {
	dir, err := os.MkdirTemp("", "silo")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()

	ctx := context.Background()
	b, err := broker.Start(ctx, broker.Config{Dir: dir, Topics: []string{"orders"}})
	if err != nil {
		log.Fatal(err)
	}

	// Any RocketMQ client takes this address as its name server.
	host, _, _ := net.SplitHostPort(b.NamesrvAddr())
	fmt.Println("name server on", host)

	receipt, err := b.Store().Put(ctx, silo.Message{Queue: silo.Queue{Topic: "orders"}, Body: []byte("hello")})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("consumers find it at offset", receipt.QueueOffset)

	if err := b.Close(); err != nil {
		log.Fatal(err)
	}
	// Output:
	// name server on 127.0.0.1
	// consumers find it at offset 0
}
