// Each goroutine outgrows its stack several times, and allocates on the system stack.
package main

var kept []byte

//go:noinline
func climb(levels int) byte {
	var frame [700]byte
	frame[levels] = 1
	if levels == 0 {
		kept = make([]byte, 1<<16)
		return 0
	}
	return climb(levels-1) + frame[7]
}

//go:noinline
func worker(done chan<- byte) {
	done <- climb(80)
}

func main() {
	done := make(chan byte)
	for turn := 0; turn < 100000; turn++ {
		go worker(done)
		<-done
	}
}
