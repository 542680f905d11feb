#!/usr/bin/env bash
# Checks that this commit can be released as VERSION. Go finds each module by a tag of its own, and
# a project's Makefile asks for the binary at the library's version.
set -euo pipefail
version=${1:?usage: hack/check-tags.sh VERSION}
cd "$(dirname "$0")/.."
tags=("$version" "envtestgc/$version" "envtestmgr/$version")
for tag in "${tags[@]}"; do
	if [ -z "$(git tag --points-at HEAD --list "$tag")" ]; then
		echo "this commit lacks the tag $tag: give it ${tags[*]}, and push them together" >&2
		exit 1
	fi
done
hack/pin-envtestgc.sh --check
