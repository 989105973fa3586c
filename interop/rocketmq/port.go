package rocketmq

// FreePort returns a listenPort for a server that must come back at the same address.
// The ports that a broker derives from it are free too, and the kernel hands none of them out.
func FreePort() (int, error) { return choosePort(nil) }
