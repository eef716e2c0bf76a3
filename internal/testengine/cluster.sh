# Runs a one-node Kubernetes cluster in the folder $1, with the programs in $2, on the node address $3. It is
# the first process of its own mount and process namespaces, so it leaves nothing on the machine.
set -euo pipefail
cd "$1"
PATH=$2:$PATH:/usr/sbin:/sbin node=$3 service=10.96.0.1

mount --make-rshared /
for dir in /run /var/lib /var/log /etc/cni /usr/libexec/kubernetes; do
	[[ ! -d $dir ]] || mount -t tmpfs tmpfs "$dir"
done
# The kubelet would set these for the whole kernel.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
	file=$(mktemp -p /run) && echo "${setting#*=}" >"$file"
	[[ ! -e /proc/sys/${setting%=*} ]] || mount --bind "$file" "/proc/sys/${setting%=*}"
done
busybox ip addr add $service/32 dev lo

openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=cluster -addext "subjectAltName=IP:$service" -keyout server.key -out server.pem
token=$(openssl rand -hex 16)
echo "$token,admin,1,system:masters" >tokens.csv
cat >kubeconfig <<END
{"apiVersion": "v1", "kind": "Config", "current-context": "test", "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
 "clusters": [{"name": "test", "cluster": {"server": "https://$service", "certificate-authority": "$PWD/server.pem"}}], "users": [{"name": "admin", "user": {"token": "$token"}}]}
END
export KUBECONFIG=$PWD/kubeconfig CONTAINERD_ADDRESS=$PWD/containerd.sock CONTAINERD_NAMESPACE=k8s.io HOME=$PWD

mkdir cni
cat >cni/pods.conflist <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [
 {"type": "bridge", "bridge": "pods", "isGateway": true, "ipam": {"type": "host-local", "subnet": "10.244.0.0/16", "routes": [{"dst": "0.0.0.0/0"}]}}]}
END
# Every container gets this machine's /usr, so that a small image has all the programs that the tests use.
ctr oci spec | python3 -c '
import json, sys
spec = json.load(sys.stdin)
spec["mounts"].append({"destination": "/usr", "source": "/usr", "type": "bind", "options": ["rbind", "ro"]})
del spec["process"]["rlimits"]
json.dump(spec, sys.stdout)' >spec.json
cat >containerd.toml <<END
version = 2
root = "$PWD/containerd/root"
state = "$PWD/containerd/state"
disabled_plugins = ["io.containerd.internal.v1.opt"]
grpc.address = "$CONTAINERD_ADDRESS"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "test.invalid/pause:1"
restrict_oom_score_adj = true
cni = {bin_dir = "/usr/lib/cni", conf_dir = "$PWD/cni"}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes]
runc = {runtime_type = "io.containerd.runc.v2", base_runtime_spec = "$PWD/spec.json"}
other = {runtime_type = "io.containerd.runc.v2", base_runtime_spec = "$PWD/spec.json"}
END
cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://$CONTAINERD_ADDRESS
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupsPerQOS: false
enforceNodeAllocatable: []
oomScoreAdj: 0
failSwapOn: false
failCgroupV1: false
makeIPTablesUtilChains: false
evictionHard: {memory.available: 10Mi, nodefs.available: 10Mi}
imageGCHighThresholdPercent: 100
volumeStatsAggPeriod: 2s
volumePluginDir: $PWD/plugins
resolvConf: ""
END

stop() {
	kill -KILL "${kubelet:-}" || true
	ctr tasks ls -q | xargs -r ctr tasks rm -f # which removes their cgroups
}
trap stop EXIT

containerd --config containerd.toml &>containerd.log &
etcd --data-dir /run/etcd --listen-client-urls http://127.0.0.1:12379 --advertise-client-urls http://127.0.0.1:12379 --listen-peer-urls http://127.0.0.1:12380 &>etcd.log &
kube-apiserver --etcd-servers=http://127.0.0.1:12379 --bind-address=$service --advertise-address=$service --secure-port=443 --endpoint-reconciler-type=none \
	--tls-cert-file=server.pem --tls-private-key-file=server.key --token-auth-file=tokens.csv --authorization-mode=RBAC --service-cluster-ip-range=10.96.0.0/24 \
	--service-account-issuer=test --service-account-key-file=server.pem --service-account-signing-key-file=server.key \
	--allow-privileged --kubelet-preferred-address-types=InternalIP &>apiserver.log &
until ctr version &>/dev/null; do sleep 0.1; done
ctr images import images.tar
ctr images import remit.tar
until curl -fs --cacert server.pem -H "Authorization: Bearer $token" https://$service/readyz; do sleep 0.2; done
kube-controller-manager --kubeconfig=kubeconfig --leader-elect=false --secure-port=0 --root-ca-file=server.pem --service-account-private-key-file=server.key \
	--flex-volume-plugin-dir="$PWD/plugins" &>controllers.log &
kube-scheduler --kubeconfig=kubeconfig --leader-elect=false --secure-port=0 &>scheduler.log &
kubelet --kubeconfig=kubeconfig --config=kubelet.yaml --root-dir="$PWD/kubelet" --cert-dir="$PWD/kubelet" --hostname-override=node --node-ip="$node" &>kubelet.log &
kubelet=$!
until [[ $(kubectl get node/node serviceaccount/default -o 'jsonpath={.items[0].spec.taints}{.items[1].kind}' 2>&1) == ServiceAccount ]]; do sleep 0.5; done
touch ready
until [[ -e stop ]]; do sleep 0.2; done
