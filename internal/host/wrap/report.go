package wrap

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
)

// maxNotices bounds the warnings printed. The log has them all.
const maxNotices = 20

// Report returns the lines to show once the command has ended, and removes the log unless they
// point to it. It also says whether a control plane or its sidecar failed.
func (f *Folder) Report(commandFailed bool) (lines []string, planeFailed bool, err error) {
	content, err := os.ReadFile(f.settings.Log)
	if err != nil {
		return nil, false, fmt.Errorf("cannot read the log of actions: %w", err)
	}
	t := tally(string(content))
	lines, planeFailed = t.notices(), len(t.errors) > 0

	if t.counts[kindStarted] == 0 {
		if len(lines) == 0 {
			lines = []string{"no envtest was wrapped: " + whyNothingWasWrapped()}
		}
		return lines, planeFailed, os.Remove(f.settings.Log)
	}
	if commandFailed {
		lines = append(lines, t.actions()...)
	}
	if len(lines) == 0 {
		return nil, false, os.Remove(f.settings.Log)
	}
	return append(lines, "the log is in "+f.settings.Log), planeFailed, nil
}

type totals struct {
	counts           map[string]int
	errors, warnings []string
}

func tally(log string) totals {
	t := totals{counts: map[string]int{}}
	seen := map[string]bool{}
	note := func(list *[]string, text, suite string) {
		if !seen[text] {
			seen[text] = true
			*list = append(*list, text+suite)
		}
	}
	for line := range strings.Lines(log) {
		fields := strings.Split(strings.TrimSuffix(line, "\n"), "\t")
		if len(fields) != 4 {
			note(&t.errors, "error: a sidecar crashed", "") // The Go runtime writes its crash reports here too.
			continue
		}
		suite, kind, message := " ["+fields[1]+"]", fields[2], fields[3]
		t.counts[kind]++
		switch kind {
		case kindError:
			note(&t.errors, "error: "+message, suite)
		case kindWarning:
			note(&t.warnings, "warning: "+message, suite)
		}
	}
	return t
}

func (t totals) notices() []string {
	lines := slices.Concat(t.errors, t.warnings)
	if hidden := len(lines) - maxNotices; hidden > 0 {
		return append(lines[:maxNotices], fmt.Sprintf("and %d more", hidden))
	}
	return lines
}

func (t totals) actions() []string {
	deleted, references, finalizers := t.counts[kindDeleted], t.counts[kindReferenceRemoved], t.counts[kindFinalizerRemoved]
	where := "the command failed, and in " + count(t.counts[kindStarted], "control plane")
	who, upkeep := " the collector", []string(nil)
	if created, updated := t.counts[kindCreated], t.counts[kindUpdated]; created+updated > 0 {
		who, upkeep = " the controllers", []string{fmt.Sprintf(
			"the opt-in controllers created %s and made %s; a test that writes status by hand may race with them", count(created, "object"), count(updated, "update"))}
	} else if cmp.Or(deleted, references, finalizers) == 0 {
		return []string{where + " the collector changed nothing"}
	}
	return append([]string{
		fmt.Sprintf("%s deleted %s, and removed %s and %s", where+who,
			count(deleted, "object"), count(references, "owner reference"), count(finalizers, "finalizer")),
		"a test that passes without it may expect objects to linger, or strip foregroundDeletion by hand",
	}, upkeep...)
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func whyNothingWasWrapped() string {
	if strings.EqualFold(os.Getenv("USE_EXISTING_CLUSTER"), "true") {
		return "USE_EXISTING_CLUSTER is true, so envtest starts no server; unset it"
	}
	return "the command started none, or the suite chooses its kube-apiserver with DownloadBinaryAssets, APIServer.Path or " +
		"TEST_ASSET_KUBE_APISERVER (call envtestgc.Start there instead)"
}
