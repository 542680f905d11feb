#!/usr/bin/env bash
# Applies hack/mutants/NAME.diff to temporary copies of the files that it changes, and prints the
# path of the overlay that makes Go build with them, in any module:
#
#   overlay=$(hack/mutant.sh NAME) && go test -overlay="$overlay" ./...
#
# A mutant is a sentence on what it breaks, then the output of "git diff -U1" for existing files.
set -euo pipefail
name=${1:?usage: hack/mutant.sh NAME}
cd "$(dirname "$0")/.."
mutant=$PWD/hack/mutants/$name.diff

files=$(sed -n 's|^+++ b/\([^[:space:]]*\).*|\1|p' "$mutant")
: "${files:?$mutant changes no file}"
copies=$(mktemp -d "${TMPDIR:-/tmp}/mutant.XXXXXX")
replacements=
for file in $files; do
	mkdir -p "$copies/$(dirname "$file")"
	cp "$file" "$copies/$file"
	replacements+="${replacements:+, }\"$PWD/$file\": \"$copies/$file\""
done

# With fuzz, a hunk whose place has gone could break something else.
if ! patch --directory="$copies" --strip=1 --fuzz=0 --forward --batch --silent <"$mutant" >&2; then
	rm -r "$copies"
	echo "$mutant no longer applies: make its change by hand, and save the new diff" >&2
	exit 1
fi
echo "{\"Replace\": {$replacements}}" >"$copies/overlay.json"
echo "$copies/overlay.json"
