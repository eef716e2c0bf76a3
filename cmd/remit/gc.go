package main

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// leastHeadroom is how much garbage may gather between two collections. A small heap would otherwise be collected all the time
// beneath a stream of output, and a short command would not get by without a collection.
const leastHeadroom = 32 << 20

// tuneCollector calls [setCollector] now, and again after each collection.
func tuneCollector(givenLimit int64) {
	setCollector(givenLimit)
	runtime.AddCleanup(new([64]byte), tuneCollector, givenLimit)
}

// setCollector lets the heap grow by leastHeadroom, or by a third of what is in use if that is more. givenLimit is that of
// GOMEMLIMIT, which is never raised.
func setCollector(givenLimit int64) {
	const smallestHeap = 4 << 20 // as the runtime counts it
	// The percentage is of all that the collector scans, and with many callers their stacks are much of that.
	inUse := bytesOf("/gc/heap/live:bytes") + bytesOf("/gc/scan/stack:bytes") + bytesOf("/gc/scan/globals:bytes")
	inUse = max(inUse, smallestHeap)
	headroom := max(leastHeadroom, inUse/3)
	debug.SetGCPercent(int(100 * headroom / inUse))

	// On busy cores the next tuning comes late. After a rush of callers, the percentage for a small heap would then apply to a
	// large one. This limit brings on a collection before that has cost much.
	held := bytesOf("/memory/classes/total:bytes") - bytesOf("/memory/classes/heap/released:bytes")
	debug.SetMemoryLimit(min(givenLimit, held+2*headroom))
}

func bytesOf(metric string) int64 {
	sample := []metrics.Sample{{Name: metric}}
	metrics.Read(sample)
	return int64(sample[0].Value.Uint64())
}
