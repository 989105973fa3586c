//go:build !race

package clustersim

const quickFailovers = 100
