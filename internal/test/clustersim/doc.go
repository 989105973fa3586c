// Package clustersim runs real brokers and controllers on simulated disks and a simulated network,
// fails them over, and checks that nothing acknowledged or read is lost. It has only tests.
// docs/durability.md describes the model, and says how to run it for longer.
package clustersim
