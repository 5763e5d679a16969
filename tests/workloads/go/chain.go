// main calls middle, which calls leaf, which is busy in the inlined stir.
package main

var sink uint64

func stir(value uint64) uint64 {
	for turn := 0; turn < 1000000; turn++ { // stir's line
		value = value*value + 1
	}
	return value
}

//go:noinline
func leaf() {
	sink = stir(sink) + 1 // leaf's line
}

//go:noinline
func middle() {
	leaf()
	sink++
}

func main() {
	for turn := 0; turn < 300; turn++ {
		middle()
	}
}
