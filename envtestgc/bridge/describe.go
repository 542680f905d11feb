package bridge

import (
	"strconv"
	"strings"
)

// Describe names an object for people, in one harmless line.
func Describe(kind, namespace, name string) string {
	name = strings.TrimPrefix(namespace+"/"+name, "/")
	if strings.ContainsFunc(name, func(r rune) bool { return !strconv.IsPrint(r) }) {
		name = strconv.Quote(name)
	}
	return kind + " " + name
}
