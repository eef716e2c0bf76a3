// Package bounded refuses JSON that would take far more memory than its size suggests.
package bounded

import (
	"encoding/json"
	"fmt"
)

// maxValues bounds a request's items and fields. Checking one takes a hundred times the two bytes that it needs.
const maxValues = 1 << 16

// Check returns an error if there are too many values in data.
func Check(data []byte) error {
	if len(data) > maxValues && countValues(data) > maxValues {
		return fmt.Errorf("it has more than %d values", maxValues)
	}
	return nil
}

// Unmarshal is [json.Unmarshal] after [Check].
func Unmarshal(data []byte, v any) error {
	if err := Check(data); err != nil {
		return err
	}
	return json.Unmarshal(data, v)
}

func countValues(data []byte) (n int) {
	for i, quoted := 0, false; i < len(data); i++ {
		switch c := data[i]; {
		case c == '"':
			quoted = !quoted
		case quoted && c == '\\':
			i++
		case !quoted && (c == ',' || c == '[' || c == '{'):
			n++
		}
	}
	return n
}
