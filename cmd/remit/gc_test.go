package main

import (
	"math"
	"runtime/debug"
	"testing"
)

func TestTheCollectorIsBoundedUntilItsNextTuning(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(100))
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(-1))

	setCollector(math.MaxInt64)
	most := bytesOf("/memory/classes/total:bytes") + 2*leastHeadroom
	if limit := debug.SetMemoryLimit(-1); limit < 2*leastHeadroom || limit > most {
		t.Errorf("the limit is %d, want %d to %d", limit, 2*leastHeadroom, most)
	}

	const given = 40 << 20
	setCollector(given)
	if limit := debug.SetMemoryLimit(-1); limit != given {
		t.Errorf("the limit is %d, want the %d of GOMEMLIMIT", limit, given)
	}
}
