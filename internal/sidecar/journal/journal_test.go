package journal

import (
	"strconv"
	"testing"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/types"

	"github.com/envtest-gc/envtest-gc/internal/object"
)

func TestTheHistoryKeepsTheLatestActionsOnceEach(t *testing.T) {
	j := New(logr.Discard())
	for i := range Capacity + 5 {
		deletion := Action{Verb: Deleted, Object: object.Ref{UID: types.UID(strconv.Itoa(i))}}
		j.record(deletion)
		j.record(deletion)
	}

	history := j.Actions()

	if len(history) != Capacity {
		t.Fatalf("it has %d actions", len(history))
	}
	for i, a := range history {
		if want := strconv.Itoa(i + 5); string(a.Object.UID) != want {
			t.Fatalf("action %d is about %s, want %s", i, a.Object.UID, want)
		}
	}
}
