package explain

import (
	"time"

	"github.com/envtest-gc/envtest-gc/internal/object"
)

// Cause classifies a finding. Its values appear in JSON output, along with
// those of journal.Verb for things that the sidecar did.
type Cause string

const (
	causeFinalizer       Cause = "finalizer"
	causeDependents      Cause = "dependents"
	causeContents        Cause = "contents"
	causeKubelet         Cause = "kubelet"
	causeInUse           Cause = "in-use"
	causeOwnerExists     Cause = "owner-exists"
	causeOwnerUnknown    Cause = "owner-not-served"
	causeOwnerNamespaced Cause = "owner-namespaced"
	causeNoOwner         Cause = "no-owner"
	causeRecreated       Cause = "recreated"
	causeWebhook         Cause = "webhook"
	causeRequestFailed   Cause = "request-failed"
	causeUnanswered      Cause = "unanswered"
	causeAPIUnavailable  Cause = "api-unavailable"
	causeUnlistable      Cause = "unlistable"
	causePods            Cause = "pods"
	causeRefused         Cause = "pods-refused"
	causeUnschedulable   Cause = "unschedulable"
	causeReadinessGate   Cause = "readiness-gate"
	causeContainer       Cause = "container"
	causeNotReady        Cause = "not-ready"
	causeAddress         Cause = "address"
	causeUnfinished      Cause = "unfinished"
	causeSuspended       Cause = "suspended"
	causeVolume          Cause = "volume"
	causeBudget          Cause = "budget"
	causePaused          Cause = "paused"
	causeControllerOff   Cause = "controller-off"
	causePending         Cause = "pending"
	causeGone            Cause = "gone"
	causeCycle           Cause = "cycle"
	causeRepeated        Cause = "repeated"
	causeSkipped         Cause = "skipped"
)

// Finding is one statement, with the findings that it rests on.
type Finding struct {
	Object  *object.Ref `json:"object,omitempty"`
	Cause   Cause       `json:"cause"`
	Message string      `json:"message"`
	Advice  string      `json:"advice,omitempty"`
	// Command has the arguments with which envtest-gc would end the wait, if there are any.
	Command []string `json:"command,omitempty"`
	// Time is when the sidecar acted, for a finding from its history.
	Time    time.Time `json:"time,omitzero"`
	Because []Finding `json:"because,omitempty"`
	// Omitted counts the objects cut from Because.
	Omitted int `json:"omitted,omitempty"`
}

// Answer is a whole explanation.
type Answer struct {
	Findings []Finding `json:"findings"`
	// Omitted counts the objects cut from Findings.
	Omitted int `json:"omitted,omitempty"`
}

// Speller turns a finding's Command into a line for its reader's shell, or into "" if none would work.
type Speller func(args []string) string

// String is Text for a reader whose shell has no known way to this sidecar.
func (a Answer) String() string { return a.Text(func([]string) string { return "" }) }

// Text draws the answer for a terminal.
func (a Answer) Text(spell Speller) string {
	if len(a.Findings) == 0 {
		return "Nothing is stuck.\n"
	}
	return drawTrees(nodes(a.Findings, a.Omitted, spell))
}

func nodes(findings []Finding, omitted int, spell Speller) []treeNode {
	var result []treeNode
	for _, f := range findings {
		n := treeNode{line: f.Message, note: f.Advice, children: nodes(f.Because, f.Omitted, spell)}
		if f.Command != nil {
			if line := spell(f.Command); line != "" {
				n.note += ` Or run "` + line + `".`
			}
		}
		result = append(result, n)
	}
	if omitted > 0 {
		result = append(result, more(omitted))
	}
	return result
}

// maxFindingDepth is the depth below which a chain is cut down to its end.
const maxFindingDepth = 8

func shorten(findings []Finding, depth int) []Finding {
	for i, f := range findings {
		if depth < maxFindingDepth {
			findings[i].Because = shorten(f.Because, depth+1)
			continue
		}
		steps := 0
		for ; len(f.Because) > 0; f = f.Because[0] {
			steps++
		}
		if steps > 1 {
			findings[i] = Finding{Cause: causeSkipped, Message: "… through " + object.Count(steps, "more object"), Because: []Finding{f}}
		}
	}
	return findings
}
