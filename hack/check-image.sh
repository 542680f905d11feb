#!/usr/bin/env bash
# Runs the image's file tree without Docker, as the Dockerfile's user and with its commands, in
# private namespaces. kubectl connects by another host name and port, and tries each --cascade.
# Needs Linux, root, util-linux, iproute2, socat, openssl and kubectl.
set -euo pipefail
cd "$(dirname "$0")/.."

if [[ ${1:-} != --inside ]]; then
	work=$(mktemp -d)
	trap 'rm -rf "$work"' EXIT
	hack/image-tree.sh "$work/image"
	du -sh "$work/image"
	unshare --mount --net --pid --fork --mount-proc hack/check-image.sh --inside "$work"
	exit
fi
work=$2 image=$2/image

# What an engine adds to a container. There is no default route, as on a laptop that is offline.
ip link set lo up
ip link add eth0 type veth peer name host0
ip address add 172.17.0.2/16 dev eth0
ip link set eth0 up && ip link set host0 up
mkdir -p "$image/proc" "$image/dev/shm"
mount -t proc proc "$image/proc"
mount -t tmpfs -o size=64m shm "$image/dev/shm"
touch "$image/dev/null" && mount --bind /dev/null "$image/dev/null"
echo '127.0.0.1 localhost' >"$image/etc/hosts"

# The host's side: another name, and a published port.
printf '127.0.0.1 localhost\n127.0.0.2 docker-host.test\n' >"$work/hosts"
mount --bind "$work/hosts" /etc/hosts
socat TCP-LISTEN:32768,bind=127.0.0.2,fork,reuseaddr TCP:172.17.0.2:6443 2>/dev/null &

instruction() { sed -n "s/^$1 //p" Dockerfile | sed 's/.*\[//' | tr -d '",]'; }
read -ra variables <<<"$(instruction ENV)"
read -ra entrypoint <<<"$(instruction ENTRYPOINT)"
read -ra default_command <<<"$(instruction CMD)"
read -ra health_check <<<"$(instruction HEALTHCHECK)"
in_image=(env -i "${variables[@]}" "$(command -v chroot)" --userspec="$(instruction USER)" "$image")

if "${in_image[@]}" "${health_check[@]}" 2>/dev/null; then
	echo "the health check passes with nothing running" >&2
	exit 1
fi
"${in_image[@]}" "${entrypoint[@]}" "${default_command[@]}" &
container=$!
until "${in_image[@]}" "${health_check[@]}" 2>/dev/null; do
	kill -0 "$container"
	sleep 0.5
done

export KUBECONFIG=$work/kubeconfig HOME=$work
"${in_image[@]}" envtest-gc kubeconfig --server docker-host.test:32768 >"$KUBECONFIG"
hack/check-kubectl.sh "$image/usr/local/kubebuilder/bin/envtest-gc"

start=$(date +%s%N)
kill -TERM "$container"
wait "$container"
echo "stopped in $((($(date +%s%N) - start) / 1000000)) ms"
[[ -z $(ls -A "$image/dev/shm") ]]

echo "== The same tree runs the sidecar alone, against a server outside it"
bin=$image/usr/local/kubebuilder/bin
mkdir "$work/certs"
echo 'check-token,admin,1,system:masters' >"$work/tokens"
openssl genrsa -out "$work/sa.key" 2048 2>/dev/null
"$bin/etcd" --data-dir="$work/etcd" --unsafe-no-fsync &>/dev/null &
"$bin/kube-apiserver" --etcd-servers=http://localhost:2379 --cert-dir="$work/certs" --secure-port=7443 \
	--advertise-address=172.17.0.2 --token-auth-file="$work/tokens" --service-account-issuer=https://localhost \
	--service-account-key-file="$work/sa.key" --service-account-signing-key-file="$work/sa.key" &>/dev/null &
until [[ -s $work/certs/apiserver.key ]]; do
	kill -0 $!
	sleep 0.2
done
rm "$KUBECONFIG"
{
	kubectl config set-cluster outside --server=https://172.17.0.2:7443 --embed-certs --certificate-authority="$work/certs/apiserver.crt"
	kubectl config set-credentials outside --token=check-token
	kubectl config set-context outside --cluster=outside --user=outside
	kubectl config use-context outside
} >/dev/null
exec 3< <("${in_image[@]}" "${entrypoint[@]}" run --kubeconfig - <"$KUBECONFIG")
read -r ready <&3
[[ $ready == "envtest-gc ready" ]]
hack/check-kubectl.sh "$bin/envtest-gc"
