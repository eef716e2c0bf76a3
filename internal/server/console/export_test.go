package console

import (
	"maps"
	"slices"
)

// ChangeRoutes returns the paths to which forms are posted.
func ChangeRoutes() []string { return slices.Sorted(maps.Keys(new(Console).changes())) }
