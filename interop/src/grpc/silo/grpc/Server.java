package silo.grpc;

/** Where a server is: its gRPC endpoint, and the remoting ports of its name server and broker. */
record Server(String endpoint, String nameServer, String broker) {}
