#!/usr/bin/env bash
# Uses the last commit from outside the checkout, through a local git URL, with the manual's own
# lines: in a project that kubebuilder scaffolds, and in a module on an old controller-runtime. Then
# it tries a release archive for this machine.
# Needs goreleaser, and $KUBEBUILDER_ASSETS or the time to build a control plane.
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD module=github.com/envtest-gc/envtest-gc kubebuilder=sigs.k8s.io/kubebuilder/v4@v4.16.0
control_plane=$(realpath "${KUBEBUILDER_ASSETS:-$(hack/control-plane.sh)}")
oldest=$(go -C envtestgc list -m -f '{{.Version}}' sigs.k8s.io/controller-runtime)
kubernetes=$(go list -m -f '{{.Version}}' k8s.io/kubernetes)
work=$(mktemp -d)
trap 'chmod -R u+w "$work" && rm -rf "$work"' EXIT
export VERSION=v0.999.0 REPOSITORY_URL=file://$work/repository

git clone --quiet "$root" "$work/repository"
for prefix in "" envtestgc/ envtestmgr/; do git -C "$work/repository" tag "$prefix$VERSION"; done
"$work/repository/hack/check-tags.sh" "$VERSION"

# The flags are the Makefile's, so that Kubernetes is not compiled again. A module cache never
# forgets a version, so this run has its own, which the usual one feeds.
GOFLAGS="$(go env GOFLAGS) -trimpath -modcacherw"
GOPROXY=file://$(go env GOMODCACHE)/cache/download,$(go env GOPROXY)
export GOFLAGS GOPROXY CGO_ENABLED=0 GOMODCACHE=$work/modules
# The manual's settings go into files of this run.
cp "$(go env GOENV)" "$work/go.env" 2>/dev/null || true
export GOENV=$work/go.env GIT_CONFIG_GLOBAL=$work/gitconfig GIT_ALLOW_PROTOCOL=file
unset KUBEBUILDER_ASSETS TEST_ASSET_ENVTEST_GC GOPRIVATE

# manual PAGE LANGUAGE [N] prints the page's Nth block in that language.
manual() {
	awk -v fence='```'"$2" -v n="${3:-1}" '$0 == "```" { on = 0 } on; $0 == fence && ++seen == n { on = 1 }' "$root/docs/$1" | grep ''
}
# forget leaves the module cache as on a machine that has never fetched this repository.
forget() { rm -rf "$GOMODCACHE"/{,cache/download/}github.com/envtest-gc "$GOMODCACHE/cache/vcs"; }
kubernetes_modules() { go list -m all | grep -E '^(sigs\.)?k8s\.io/'; }
# expect_unchanged MODULES takes what kubernetes_modules printed before.
expect_unchanged() {
	local after
	after=$(kubernetes_modules)
	if grep -vxF "$after" <<<"$1"; then
		echo "the libraries moved these modules" >&2
		exit 1
	fi
	echo "none of its $(wc -l <<<"$1") Kubernetes modules changed"
}

echo "== a project of $kubebuilder"
GOBIN=$work/bin go install "$kubebuilder"
mkdir "$work/shop" && cd "$work/shop"
"$work/bin/kubebuilder" init --domain example.com --repo example.com/shop --fetch-deps=false
# It takes the versions that this repository has compiled already.
go -C "$root/examples" mod edit -print | awk '/^\t/ && !/envtest-gc/ { print "-require=" $1 "@" $2 }' | xargs go mod edit
"$work/bin/kubebuilder" create api --group shop --version v1 --kind Site --resource --controller --make=false
"$work/bin/kubebuilder" create webhook --group shop --version v1 --kind Site --defaulting --make=false
before=$(kubernetes_modules)
manual kubebuilder.md sh 1 | bash -e
manual kubebuilder.md sh 2 | bash -e
manual kubebuilder.md make >>Makefile
manual kubebuilder.md dockerfile >"$work/download"
cp Dockerfile "$work/Dockerfile.scaffold"
sed -e "/^RUN go mod download$/{r $work/download" -e 'd;}' "$work/Dockerfile.scaffold" >Dockerfile
cp -R "$root"/test/delivery/testdata/scaffold/* internal
sed -i.bak 's|// TODO.*defaulting logic.*|obj.Labels = map[string]string{"defaulted": ""}|' internal/webhook/v1/site_webhook.go
go mod tidy
expect_unchanged "$before"
make generate
git init --quiet && git add . && git -c user.name=check -c user.email=check@example.com commit --quiet --message "Add envtest-gc"

echo "== make test, in a colleague's checkout"
forget
git clone --quiet "$work/shop" "$work/colleague" && cd "$work/colleague"
# setup-envtest finds the control plane as if it had downloaded it.
assets=bin/k8s/${kubernetes#v}-$(go env GOOS)-$(go env GOARCH)
mkdir -p "$assets" && ln -s "$control_plane/etcd" "$control_plane/kube-apiserver" "$assets"
cp "$work"/shop/bin/controller-gen-* bin && ln -s "$PWD"/bin/controller-gen-* bin/controller-gen
ENVTEST_INSTALLED_ONLY=true make test
"$assets/envtest-gc" version | grep -F "$VERSION"
git diff --exit-code go.mod go.sum

echo "== its webhook suite, under up"
manual webhooks.md sh | PATH=$PWD/$assets:$PATH KUBEBUILDER_ASSETS=$control_plane bash -e

# docker_build DOCKERFILE runs its RUN lines without an engine, on what its COPY lines would bring,
# and with no way to this repository. It leaves out "go build -a", which would shun the build cache.
docker_build() {
	cd "$(mktemp -d "$work/docker.XXXXXX")"
	forget
	# shellcheck disable=SC2162 # A backslash continues the line.
	while read instruction rest; do
		case "$instruction $rest" in
			"COPY go."*) cp "$work/shop/${rest% *}" . ;;
			"COPY . .") git -C "$work/shop" archive HEAD go.mod go.sum '*.go' ':!*_test.go' | tar -x ;;
			RUN*) GOPROXY=off GONOPROXY=none sh -c "${rest/ -a / }" || return ;;
		esac
	done <"$1"
	test -x manager
}

echo "== the steps of make docker-build"
go mod download
docker_build "$work/shop/Dockerfile"
if docker_build "$work/Dockerfile.scaffold" 2>"$work/refusal"; then
	echo "the scaffold's Dockerfile needs no edit: take that out of docs/kubebuilder.md" >&2
	exit 1
fi
grep -F "$module" "$work/refusal" >/dev/null

echo "== envtestmgr alone, with the envtestgc that it requires"
mkdir "$work/alone" && cd "$work/alone"
go mod init example.com/alone
go get "$module/envtestmgr@$VERSION"
go build "$module/envtestmgr"
go list -m "$module/envtestgc"

echo "== plain go test, beside controller-runtime $oldest"
mkdir "$work/operator" && cd "$work/operator"
go mod init example.com/operator
echo 'package operator; import _ "sigs.k8s.io/controller-runtime/pkg/envtest"' >operator.go
go mod edit -require="sigs.k8s.io/controller-runtime@$oldest"
go mod tidy
before=$(kubernetes_modules)
cp "$root/test/delivery/testdata/consumer/consumer_test.go" .
manual go-test.md go >manual_test.go
go get "$module/envtestgc@$VERSION"
go mod tidy
expect_unchanged "$before"

echo "== release archive"
cd "$work/repository"
sed -e "s/goos: \[.*/goos: [$(go env GOOS)]/" -e "s/goarch: \[.*/goarch: [$(go env GOARCH)]/" .goreleaser.yaml >"$work/goreleaser.yaml"
# goreleaser takes the project's name from the remote, and with --skip=publish does not call it.
rm "$GIT_CONFIG_GLOBAL"
git remote set-url origin "https://$module"
goreleaser check
GORELEASER_CURRENT_TAG=$VERSION goreleaser release --skip=publish --config "$work/goreleaser.yaml"
(cd dist && shasum -a 256 --check checksums.txt)
tar -xzf dist/envtest-gc_*.tar.gz -C "$work/bin"
"$work/bin/envtest-gc" version | grep -F "$VERSION"

echo "== its binary, installed in a read-only folder as setup-envtest makes"
assets="$work/envtest assets"
mkdir "$assets" && ln -s "$control_plane/etcd" "$control_plane/kube-apiserver" "$assets"
chmod 0555 "$assets"
"$work/bin/envtest-gc" install "$assets"
KUBEBUILDER_ASSETS=$assets go -C "$work/operator" test -count=1 -vet=off -v .

echo "== the same suite under wrap, with no binary installed"
KUBEBUILDER_ASSETS=$control_plane "$work/bin/envtest-gc" wrap -- go -C "$work/operator" test -count=1 -vet=off .
