package devicelink

import (
	"encoding/json"
	"errors"
	"reflect"
	"testing"
)

func decodeCall(t *testing.T, wire string) (Call, error) {
	t.Helper()
	var m Message
	if err := json.Unmarshal([]byte(wire), &m); err != nil {
		t.Fatal(err)
	}
	return m.Call()
}

// Released runners read these very bytes, so a row here never changes.
func TestEachCallKeepsItsWireForm(t *testing.T) {
	for wire, call := range map[string]Call{
		`{"attach":{"execId":"e","from":[1,2]}}`: &Attach{ExecID: "e", From: Offsets{1, 2}},
		`{"stdin":{"execId":"e","offset":3}}`:    &Stdin{ExecID: "e", Offset: 3},
		`{"file":{"op":"read","path":"a"}}`:      &FileRequest{Op: OpRead, Path: "a"},
		`{"setup":{"env":["A=1"]}}`:              &Setup{Env: []string{"A=1"}},
		`{"inspect":{"resolve":"a"}}`:            &Inspect{Resolve: "a"},
		`{"history":{"id":"t"}}`:                 &History{ID: "t"},
		`{"welcome":{"name":"laptop"}}`:          &Welcome{Name: "laptop"},
		`{"update":{"digest":"d","size":4}}`:     &Update{Digest: "d", Size: 4},
		`{"dial":80}`:                            Dial{Port: 80},
		`{"killAll":true}`:                       KillAll{},
		`{"finish":true}`:                        Finish{},
		`{"skills":true}`:                        ListSkills{},
		`{"find":["git"]}`:                       FindPrograms{Names: []string{"git"}},
		`{"suspend":true}`:                       Suspend{},
		`{"continue":true}`:                      Continue{},
		`{"hold":true}`:                          Hold{},
		`{"saveDisk":{"unless":"f"}}`:            &SaveDisk{Unless: "f"},
		`{"restoreDisk":{"sync":true}}`:          &RestoreDisk{Sync: true},
	} {
		if sent, err := json.Marshal(call.message()); err != nil || string(sent) != wire {
			t.Errorf("%T is sent as %s (%v), want %s", call, sent, err, wire)
		}
		if read, err := decodeCall(t, wire); err != nil || !reflect.DeepEqual(read, call) {
			t.Errorf("%s is read as %#v (%v), want %#v", wire, read, err, call)
		}
	}
}

func TestAMessageThatIsNotExactlyOneCallIsRefused(t *testing.T) {
	for _, wire := range []string{`{}`, `{"screenshot":{}}`, `{"signal":"KILL"}`, `{"killAll":true,"dial":80}`} {
		if call, err := decodeCall(t, wire); !errors.Is(err, ErrUnknownCall) {
			t.Errorf("%s is read as %#v (%v)", wire, call, err)
		}
	}
}
