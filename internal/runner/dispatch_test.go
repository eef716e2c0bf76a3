//go:build linux || darwin

package runner

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"github.com/remit-exec/remit/devicelink"
)

// allCalls finds every call from the fields of the wire's message, so that a new one cannot be left out of a test.
func allCalls(t *testing.T) map[string]devicelink.Call {
	t.Helper()
	samples := map[reflect.Kind]string{
		reflect.Pointer: `{}`,
		reflect.Bool:    `true`,
		reflect.Uint16:  `1`,
		reflect.Uint64:  `1`,
		reflect.Slice:   `["a"]`,
	}
	calls := map[string]devicelink.Call{}
	for field := range reflect.TypeFor[devicelink.Message]().Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		var m devicelink.Message
		if json.Unmarshal([]byte(`{"`+name+`":`+samples[field.Type.Kind()]+`}`), &m) != nil {
			continue
		}
		if call, err := m.Call(); err == nil {
			calls[name] = call
		}
	}
	return calls
}

// A call that is added to this list gets past a device's owner, so think twice.
func TestOnlyTheseCallsAreServedWithoutAskingTheOwnerFirst(t *testing.T) {
	want := map[string]Access{
		"attach": AccessCommand, "killAll": AccessStop, "setup": AccessGate,
		"finish": AccessStop, "suspend": AccessStop, "continue": AccessStop,
	}
	aboutTheRunner := map[string]bool{
		"listen": true, "take": true, "report": true,
		"welcome": true, "update": true, "hold": true, "saveDisk": true, "restoreDisk": true, "measure": true,
	}
	unasked := map[string]Access{}
	for name, call := range allCalls(t) {
		route, known := RouteOf(call)
		if known == aboutTheRunner[name] {
			t.Errorf("the call %s: has a route is %t", name, known)
		}
		if route.Access != AccessWork && route.Access != AccessHistory {
			unasked[name] = route.Access
		}
	}
	if !reflect.DeepEqual(unasked, want) {
		t.Errorf("got %v, want %v", unasked, want)
	}
}
