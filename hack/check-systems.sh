#!/usr/bin/env bash
# Compiles and vets the OS-specific code, tests too, for each system that has a release.
set -euo pipefail
cd "$(dirname "$0")/.."
for target in linux/amd64 darwin/arm64 windows/amd64; do
	echo "$target"
	GOOS=${target%/*} GOARCH=${target#*/} go vet ./internal/host/process ./internal/host/assets
done
