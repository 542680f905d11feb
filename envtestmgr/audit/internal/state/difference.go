package state

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// Change is the way in which a run differs.
type Change int

// Unsteady and Wavering are between clean runs: one is there in only some, and the other has several values.
const (
	Missing Change = iota
	Extra
	Altered
	Unsteady
	Wavering
)

// Difference is about one object, field or effect.
type Difference struct {
	Change Change
	fact
	clean, got string
	// more counts the further namesakes that differ in the same way.
	more int
}

func (id identity) String() string { return describe(id.kind, id.namespace, id.name) }

// rank puts causes before what follows from them.
func (d Difference) rank() int {
	switch {
	case d.effect != "":
		return 2
	case d.path == "":
		return 0
	case d.InStatus():
		return 3
	}
	return 1
}

// InStatus reports whether d is about a field of an object's status.
func (d Difference) InStatus() bool { return strings.HasPrefix(d.path, ".status.") }

var wording = regexp.MustCompile(`onditions\[[^\]]*\]\.(reason|message)$`)

// IsWording reports whether d is only in the reason or message of a condition whose status is the same.
func (d Difference) IsWording() bool { return wording.MatchString(d.path) }

// IsTime reports whether d is only from one timestamp to another.
func (d Difference) IsTime() bool { return d.Change == Altered && Mask(d.clean) == Mask(d.got) }

// Key is the same for the same difference in any run. It is for programs, and may hold a secret.
func (d Difference) Key() string {
	if d.isSurplus() {
		return "extra " + d.object.kind
	}
	return fmt.Sprint(d.object, d.path, d.effect)
}

// isSurplus reports whether d is an object too many. Those of one kind have one cause, whatever they are numbered.
func (d Difference) isSurplus() bool { return d.path == "" && d.Change == Extra }

// ID names the difference as a finding's ID does.
func (d Difference) ID(secrets *Secrets) string {
	object := Slug(d.object.kind) + "/" + Slug(Mask(d.object.name))
	switch {
	case d.effect != "":
		return "effect/" + Slug(secrets.Redact(d.effect))
	case d.path != "":
		return object + "/" + Slug(d.path[strings.LastIndexAny(d.path, "./")+1:])
	case d.isSurplus():
		return Slug(d.object.kind) + "/extra"
	case d.Change == Missing:
		return object + "/missing"
	}
	return object
}

var notInID = regexp.MustCompile(`[^a-z0-9]+`)

// Slug makes a text part of an ID.
func Slug(text string) string {
	const maxLength = 60
	text = notInID.ReplaceAllString(strings.ToLower(text), "-")
	return strings.Trim(text[:min(len(text), maxLength)], "-")
}

// Describe is one line. other names what the run is compared with, as in "in a clean run".
func (d Difference) Describe(secrets *Secrets, other string) string {
	what, clean, got := d.object.String(), d.show(secrets, d.clean), d.show(secrets, d.got)
	switch {
	case d.effect != "":
		what = "the effect " + strconv.Quote(secrets.Redact(d.effect))
	case d.path == "" && d.object.nth+d.more > 0 && d.Change == Extra:
		return fmt.Sprintf("there are %d of %s, and %d %s", d.object.nth+d.more+1, what, d.object.nth, other)
	case d.path == "" && d.object.nth+d.more > 0 && d.Change == Missing:
		return fmt.Sprintf("there are %d of %s, and %d %s", d.object.nth, what, d.object.nth+d.more+1, other)
	case d.path == "" && d.object.nth > 0:
		what += fmt.Sprintf(" number %d", d.object.nth+1)
	case strings.HasSuffix(d.path, "[]"):
		what += ": the order of " + strings.TrimSuffix(d.path, "[]")
	case d.path != "":
		what += ": " + d.path
	}
	switch {
	case d.Change == Unsteady:
		return fmt.Sprintf("%s is there in %s clean runs", what, d.clean)
	case d.Change == Wavering:
		return fmt.Sprintf("%s is %s in some clean runs, and %s in others", what, clean, got)
	case d.Change == Missing && d.object.foreign:
		return fmt.Sprintf("%s is not written, and is %s %s", what, clean, other)
	case d.Change == Missing:
		return fmt.Sprintf("%s is missing, and is %s %s", what, clean, other)
	case d.Change == Extra:
		return fmt.Sprintf("%s is %s, and is absent %s", what, got, other)
	}
	return fmt.Sprintf("%s is %s, and is %s %s", what, got, clean, other)
}

func (d Difference) show(secrets *Secrets, value string) string {
	const maxLength = 60
	switch {
	case value == present:
		return value
	case d.object.group == "" && d.object.kind == "Secret" && !strings.HasPrefix(d.path, ".metadata.labels."):
		return hidden // An annotation may hold the data too, as kubectl's does.
	}
	text := []rune(secrets.Redact(value))
	if len(text) <= maxLength {
		return strconv.Quote(string(text))
	}
	// Long values are shown from a little before where they part.
	clean, got, from := []rune(secrets.Redact(d.clean)), []rune(secrets.Redact(d.got)), 0
	for from < min(len(clean), len(got)) && clean[from] == got[from] {
		from++
	}
	from = max(0, from-maxLength/3)
	shown := strconv.Quote(string(text[from:min(len(text), from+maxLength)]))
	if from > 0 {
		shown = "…" + shown
	}
	if from+maxLength < len(text) {
		shown += "…"
	}
	return shown
}
