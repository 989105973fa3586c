package pop

import "testing"

// LimitMemory lowers how many messages are paired at a time, until the test ends.
func LimitMemory(t *testing.T, messages int) {
	before := maxInMemory
	maxInMemory = messages
	t.Cleanup(func() { maxInMemory = before })
}
