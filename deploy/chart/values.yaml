# The image that `make image` builds, in a registry of yours.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# A Secret with RAMET_API_KEY, RAMET_SECRETS_KEY and RAMET_DATABASE. It may have any other variable, such as
# AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and RAMET_METRICS_KEY.
secret: ""
# s3://BUCKET/PREFIX
bucket: ""

# Other flags of `ramet serve`, without their dashes. A list repeats the flag.
settings:
  # Long enough for a new host to come up.
  queue-timeout: 5m
  # Sandboxes get no GPUs unless this is set. A flaw in the NVIDIA driver is then an escape.
  # gpus: all

# A DaemonSet runs on each host that the selector picks. A Deployment has `replicas` pods, each on a host of its own, and can be scaled.
kind: DaemonSet
replicas: 2
nodeSelector: {}
tolerations: []
# A limit on memory also bounds the sandboxes. Ask a device plugin for /dev/kvm or GPUs here.
resources: {}
podAnnotations: {}

# A directory of the host, on a local file system. It has the only copy of the node's volumes.
dataDir: /var/lib/ramet
# What an hour of one host costs.
nodePrice: 0
# How long a pod may take to move its sandboxes away.
drainSeconds: 1800

service:
  type: ClusterIP
  port: 7070

# A KEDA ScaledObject, which needs kind: Deployment.
autoscaling:
  enabled: false
  # The URL of a Prometheus that has the pods' metrics, with their labels namespace and pod.
  prometheus: ""
  minReplicas: 1
  maxReplicas: 10
  # How full the nodes are to be on average.
  target: 0.7
