//go:build hosts

package test

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	ramet "ramet/sdk/go"
	"ramet/test/services"
)

var chart, _ = filepath.Abs("../deploy/chart")

const someValues = " --set image=localhost/ramet:test,secret=ramet,bucket=s3://sandboxes/fleet"

// kubernetes is a control plane, which changes nothing of its host's and so is not emulated.
type kubernetes struct {
	t   *testing.T
	dir string
}

func (k kubernetes) command(script string) *exec.Cmd {
	command := exec.Command("bash", "-euo", "pipefail", "-c", script)
	command.Dir, command.Env = k.dir, []string{"PATH=" + tools + "/kubernetes/bin:/usr/sbin:/usr/bin", "HOME=" + k.dir, "KUBECONFIG=" + k.dir + "/config"}
	return command
}

func (k kubernetes) run(script string) string {
	k.t.Helper()
	output, err := k.command(script).CombinedOutput()
	if err != nil {
		k.t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return strings.TrimSpace(string(output))
}

func (k kubernetes) await(script string) {
	k.t.Helper()
	eventually(k.t, script, func() bool {
		time.Sleep(2 * time.Second)
		return k.command(script).Run() == nil
	})
}

func startControlPlane(t *testing.T) kubernetes {
	k := kubernetes{t, t.TempDir()}
	start := func(line string) {
		program := k.command("exec " + line + " >>log 2>&1")
		must(t, program.Start())
		t.Cleanup(func() { _, _ = program.Process.Kill(), program.Wait() })
	}
	k.run(`openssl genrsa -out accounts.key 2048; echo 'only-for-this-test,admin,1,system:masters' >tokens
		kubectl config set-cluster test --server https://10.77.0.1:6443 --insecure-skip-tls-verify; kubectl config set-credentials admin --token only-for-this-test
		kubectl config set-context test --cluster test --user admin; kubectl config use-context test`)
	start("etcd --data-dir etcd")
	start(`kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address 10.77.0.1 --cert-dir certificates --token-auth-file tokens --service-cluster-ip-range 10.96.0.0/24 \
		--service-account-key-file accounts.key --service-account-signing-key-file accounts.key --service-account-issuer https://test --kubelet-preferred-address-types InternalIP`)
	k.await("kubectl get --raw /readyz")
	start("kube-controller-manager --kubeconfig config --leader-elect=false --secure-port 0 --node-monitor-grace-period 10m --flex-volume-plugin-dir plugins")
	start("kube-scheduler --kubeconfig config --leader-elect=false --secure-port 0")
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(k.run("kubectl get nodes,pods -o wide; kubectl get events | tail -n 30"))
		}
	})
	return k
}

// joinScript has a host's number, the other's, and the kubeconfig. Pods have addresses of their own, which are routed.
const joinScript = `tar xf /dev/vdb -C /usr/local/bin kubelet
mkdir -p /var/lib/containerd; mount /dev/vdc /var/lib/containerd
mkdir -p /etc/cni/net.d
cat >/etc/cni/net.d/pods.conflist <<END
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.78.%[1]d.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}
END
cat >/etc/containerd/config.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:test"
cni.bin_dir = "/usr/lib/cni"
containerd.runtimes.runc = {runtime_type = "io.containerd.runc.v2", options = {SystemdCgroup = true}}
END
cat >/etc/kubelet.yaml <<END
---
{apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration, cgroupDriver: systemd, runtimeRequestTimeout: 15m, fileCheckFrequency: 10m,
 authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}, authorization: {mode: AlwaysAllow}, localStorageCapacityIsolation: false}
END
cat >/etc/kubeconfig <<END
%[3]s
END
ip route add 10.78.%[2]d.0/24 via 10.77.0.10%[2]d
systemctl start containerd
systemd-run --unit kubelet kubelet --config /etc/kubelet.yaml --kubeconfig /etc/kubeconfig --node-ip 10.77.0.10%[1]d --housekeeping-interval 1m`

const pauseImage = `mkdir pause; cd pause; cp /bin/busybox sleep; tar cf layer.tar sleep
echo '{"os": "linux", "architecture": "amd64", "config": {"Entrypoint": ["/sleep", "inf"]}, "rootfs": {"type": "layers", "diff_ids": ["sha256:'$(sha256sum <layer.tar | cut -c-64)'"]}}' >config.json
echo '[{"Config": "config.json", "RepoTags": ["localhost/pause:test"], "Layers": ["layer.tar"]}]' >manifest.json
tar cf ../pause.tar manifest.json config.json layer.tar; cd ..
tar cf node.tar -C "$(dirname "$(command -v kubelet)")" kubelet`

// importScript has the hosts' disk and Ramet's image. Their containerd fills its store here, which emulated would take a quarter of an hour.
const importScript = `for program in containerd ctr; do debugfs -R "dump -p /usr/bin/$program $program" %s; done
printf 'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]\n' >containerd.toml
unshare --mount --pid --fork bash -euc 'mount -t tmpfs run /run
	./containerd --config containerd.toml --root "$PWD/store" & until [ -S /run/containerd/containerd.sock ]; do kill -0 $!; sleep 0.1; done
	for image in pause.tar %s; do ./ctr -n k8s.io images import $image; done; kill $!; wait'
mkfs.ext4 -q -d store store.ext4 4G; rm -rf store`

func TestKubernetes(t *testing.T) {
	fleet := newCluster(t)
	k := startControlPlane(t)
	k.run(pauseImage)
	image, _ := filepath.Abs("../.build/test-image.tar")
	k.run(fmt.Sprintf(importScript, hostFiles+"/disk.ext4", image))
	var joining errgroup.Group
	hosts := []*emulatedHost{bootHost(t, 1, k.dir+"/node.tar", k.dir+"/store.ext4"), bootHost(t, 2, k.dir+"/node.tar", k.dir+"/store.ext4")}
	for i, h := range hosts {
		route := fmt.Sprintf("route add 10.78.%d.0/24 via %s", i+1, h.address)
		for _, within := range []func(func() error) error{services.Here, fleet.databaseHost.within, fleet.bucketHost.within} {
			must(t, within(func() error { return ip(route) }))
		}
		h.await("true")
		script := fmt.Sprintf(joinScript, i+1, 2-i, k.run("cat config"))
		joining.Go(func() error {
			if output, err := h.try(script); err != nil {
				return fmt.Errorf("%w: %s", err, output)
			}
			return nil
		})
	}
	must(t, joining.Wait())
	k.await("kubectl wait --for condition=Ready node/host1 node/host2")
	t.Log("the hosts have joined")

	k.run(fmt.Sprintf(`kubectl create secret generic ramet --from-literal RAMET_API_KEY=%s --from-literal 'RAMET_SECRETS_KEY=%s' --from-literal 'RAMET_DATABASE=%s' \
		--from-literal AWS_ACCESS_KEY_ID=%s --from-literal AWS_SECRET_ACCESS_KEY=%s`, adminKey, fleetSecret, fleet.database.URL, services.AccessKey, services.SecretKey))
	k.run("helm install ramet " + chart + someValues + " --set kind=Deployment,replicas=1,imagePullPolicy=Never,resources.limits.memory=3Gi,resources.requests.memory=1Gi" +
		" --set-json nodePrice=0.25 --set settings.bucket-endpoint=" + fleet.bucket.URL + ",settings.pool=0,settings.max-sandboxes=3,settings.queue-timeout=20m,settings.silence-limit=10m,settings.lease=5m")
	// The test is its own proxy of the Service.
	connect := func(pods int) *testServer {
		k.await(fmt.Sprintf(`kubectl rollout status --watch=false deployment/ramet | grep successfully && [ "$(kubectl get pods -o name | wc -l)" = %d ]`, pods))
		s := &testServer{t: t, url: "http://" + k.run("kubectl get endpointslices -l kubernetes.io/service-name=ramet -o jsonpath={..addresses[0]} | cut -d' ' -f1") + ":7070"}
		s.Client = s.clientWith(adminKey)
		return s
	}
	s, ctx := connect(1), t.Context()
	s.volume("data", 8)
	parent := s.box(ramet.CreateOptions{TTL: ramet.NoTTL, Mounts: []ramet.Mount{{Volume: "data", Path: "/v"}}})
	parent.run("echo kept >/v/file")
	plain := s.box(ramet.CreateOptions{TTL: ramet.NoTTL})
	add := plain.remember()
	add(plain, "a")
	child := plain.fork(1)[0]
	must(t, errorOf(child.sandbox.SetTTL(ctx, ramet.NoTTL)))
	equal(t, []any{add(child, "c"), child.sandbox.NodePrice, child.sandbox.Node[:4]}, []any{"ac", 0.25, "host"})
	t.Log("it creates and forks")

	// A crash of the server ends neither its container nor a sandbox.
	first := hosts[child.sandbox.Node[4]-'1']
	first.run(`for pid in $(cat /sys/fs/cgroup/kubepods.slice/*/*/*/server/cgroup.procs); do if grep -qa '^ramet.serve' /proc/$pid/cmdline; then kill -9 $pid; exit; fi; done; exit 1`)
	equal(t, []string{add(plain, "b"), k.run("kubectl get pods -o jsonpath={..restartCount}")}, []string{"ab", "0"})

	// A create waits, and shows as demand, until there is another node.
	waiting := make(chan *ramet.Sandbox, 1)
	go func() {
		made, err := s.Create(ctx, ramet.CreateOptions{TTL: ramet.NoTTL})
		if waiting <- made; err != nil {
			t.Error(err)
		}
	}()
	eventually(t, "the demand is exported", func() bool {
		_, metrics := get(t, s.url+"/metrics", "Authorization", "Bearer "+adminKey)
		return strings.Contains(metrics, "\nramet_unplaced_sandboxes 1\n") && strings.Contains(metrics, "\nramet_node_demand 1.")
	})
	k.run("kubectl scale deployment/ramet --replicas 2")
	late := <-waiting
	if late == nil || late.Node == child.sandbox.Node {
		t.Fatalf("%+v", late)
	}
	t.Log("it scales")

	// An upgrade replaces both pods. Their four sandboxes do not fit on one.
	before := k.run("kubectl get pods -o name")
	k.run("helm upgrade ramet " + chart + " --reuse-values --force-conflicts --set replicas=2 --set-json nodePrice=0.5")
	k.await("! kubectl get pods -o name | grep -F '" + before + "'")
	s = connect(2)
	eventually(t, "all run again, unasked", func() bool { running, _ := s.List(ctx, ramet.Running); return len(running) == 4 })
	again := func(b *box) *box { return &box{t: t, server: s, sandbox: s.Sandbox(b.sandbox.ID)} }
	equal(t, []any{add(again(plain), "!"), add(again(child), "!"), again(parent).run("cat /v/file"), again(child).describe().NodePrice}, []any{"ab!", "ac!", "kept", 0.5})
}

func TestChartRefusesBadValues(t *testing.T) {
	k := kubernetes{t, t.TempDir()}
	for values, cause := range map[string]string{
		"image=": "image", "secret=": "secret", "bucket=/tmp": "bucket", "kind=Job": "kind", "replica=3": "replica", "dataDir=data": "dataDir", "nodePrice=-1": "nodePrice",
		"drainSeconds=soon": "drainSeconds", "service.port=0": "port", "settings.data=/x": "settings.data", "settings.Pool=1": "Pool",
		"autoscaling.enabled=true": "kind: Deployment", "autoscaling.enabled=true,kind=Deployment": "autoscaling.prometheus",
	} {
		contains(t, k.run("! helm template ramet "+chart+someValues+" --set "+values), cause)
	}
	rendered := k.run("helm lint --strict " + chart + someValues + "; helm template ramet " + chart + someValues +
		` --set kind=Deployment,autoscaling.enabled=true,autoscaling.prometheus=http://p --set-json 'settings={"memory-mib": 2000000, "egress-deny": ["a.test", "$(B)"]}'`)
	for _, part := range []string{"--memory-mib=2000000", "--egress-deny=a.test", "--egress-deny=$$(B)", "sum(ramet_node_demand{"} {
		contains(t, rendered, part)
	}
}
