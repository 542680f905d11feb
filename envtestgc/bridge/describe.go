package bridge

import (
	"strconv"
	"strings"
)

// Describe names an object for people, in one harmless line.
func Describe(kind, namespace, name string) string {
	return kind + " " + Printable(strings.TrimPrefix(namespace+"/"+name, "/"))
}

// Printable quotes a user's text if a terminal would act on it.
func Printable(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}
