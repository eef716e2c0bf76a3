package main

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// leastHeadroom is how much garbage may gather between two collections. A small heap would otherwise be collected all the time
// beneath a stream of output, and a short command would not get by without a collection.
const leastHeadroom = 32 << 20

// tuneCollector lets the heap grow by leastHeadroom, or by a third if that is more. It looks again after each collection.
func tuneCollector() {
	const smallestHeap = 4 << 20 // as the runtime counts it
	sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(sample)
	live := max(sample[0].Value.Uint64(), smallestHeap)
	debug.SetGCPercent(int(max(100*leastHeadroom/live, 33)))
	runtime.AddCleanup(new([64]byte), func(struct{}) { tuneCollector() }, struct{}{})
}
