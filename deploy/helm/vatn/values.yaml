# Built from deploy/Dockerfile, such as registry.example.com/vatn:0.1.0.
image: ""
imagePullSecrets: []

# Where tables go, such as s3://bucket/lake.
warehouse: ""

server:
  # A Secret whose keys become variables: VATN_CATALOG_URL, VATN_SECRET_KEY, and the store's AWS_* if it has keys.
  secret: vatn
  # A Secret of type kubernetes.io/tls. With one, every door requires TLS.
  tlsSecret: ""
  serviceType: ClusterIP
  flags: []
  serviceAccountAnnotations: {}
  resources:
    requests: {cpu: "1", memory: 2Gi}
    limits: {memory: 4Gi}
  nodeSelector: {}
  tolerations: []

workers:
  # A Secret with VATN_TOKEN, the token of a user who has JOIN CLUSTER. Workers wait until it exists.
  secret: vatn-worker
  # Used only while autoscaling is off.
  replicas: 2
  slots: 4
  cacheSize: 20GB
  # For the cache, shuffle files and spills together.
  diskSize: 100Gi
  drainSeconds: 100
  flags: []
  serviceAccountAnnotations: {}
  resources:
    requests: {cpu: "4", memory: 16Gi}
    limits: {memory: 16Gi}
  nodeSelector: {}
  tolerations: []

autoscaling:
  enabled: true
  minWorkers: 0
  maxWorkers: 10
  cooldown: 5m
