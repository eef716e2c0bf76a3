package duplex

import (
	"slices"
	"testing"
)

func TestAPartyLeavesPipesForTheNext(t *testing.T) {
	pipes := pipeShares{held: map[string]int{}}
	var got []int
	for _, party := range []string{"a", "b", "c", "d"} {
		taken := 0
		for pipes.take(party) {
			taken++
		}
		got = append(got, taken)
	}
	if want := []int{8, 4, 2, 1}; !slices.Equal(got, want) {
		t.Errorf("they got %v, not %v", got, want)
	}
}
