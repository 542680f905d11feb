package process

import (
	"regexp"
	"strings"
)

// plainWord means only itself in every shell.
var plainWord = regexp.MustCompile(`^[\w./-]+$`)

func joinWords(words []string) string {
	spelt := make([]string, len(words))
	for i, word := range words {
		if spelt[i] = word; !plainWord.MatchString(word) {
			spelt[i] = quote(word)
		}
	}
	return strings.Join(spelt, " ")
}
