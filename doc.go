// Package silo is a store of durable, ordered, searchable message queues, in
// Apache RocketMQ's file format. It opens directories that a RocketMQ broker
// has written, and a broker can take them back.
//
// All messages go into one log. Each belongs to a [Queue], where it has a
// [QueueOffset], and can be found by its keys too.
//
//	store, err := silo.Open(ctx, dir, nil)
//	...
//	defer store.Close()
//
//	orders := silo.Queue{Topic: "orders"}
//	receipt, err := store.Put(ctx, silo.Message{Queue: orders, Body: body})
//	...
//	for record, err := range store.Follow(ctx, orders, 0) {
//		...
//	}
//
// With the zero [Options], a message that [Store.Put] has acknowledged survives
// a power cut, and [Open] recovers from a crash by itself. Every read checks
// its records, and damage gives a [CorruptionError], never wrong bytes.
//
// A [Store] is safe for concurrent use. It keeps none of the slices that it is
// given, and those that it returns belong to the caller, except in [Store.View].
package silo
