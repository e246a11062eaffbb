image:
  repository: lakefeed # built from docker/Dockerfile, and pushed to a registry of yours
  tag: "" # default: the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []

# The text of lakefeed.yaml: --set-file config=lakefeed.yaml. It goes into a ConfigMap, so write secrets as ${NAME}.
config: ""
# Files beside it, such as a `ddl`: --set-file 'files.schema\.sql=schema.sql'.
files: {}

env: {} # variables, such as AWS_REGION
secrets: {} # variables that the chart keeps in a Secret
existingSecrets: [] # names of Secrets whose keys become variables

# For a lake that is not on S3: a ReadWriteMany claim, which is mounted at the config's `lake`.
lakeClaim: ""
# More of them for every pod, as for TLS keys.
volumes: []
volumeMounts: []

serviceAccount:
  name: "" # one that exists; default: the chart makes one
  annotations: {} # such as the role that may write to the bucket

ingest:
  replicas: 1 # more than the topics have partitions would idle
  terminationGracePeriodSeconds: 120 # for the last flush
  resources:
    requests: {cpu: 500m, memory: 1Gi}
    limits: {memory: 2Gi}

monitor:
  enabled: true
  terminationGracePeriodSeconds: 30
  resources:
    requests: {cpu: 100m, memory: 512Mi}
    limits: {memory: 3Gi}

replicate:
  enabled: false # for tables with `targets`
  terminationGracePeriodSeconds: 60
  resources:
    requests: {cpu: 250m, memory: 1Gi}
    limits: {memory: 3Gi}

compact:
  enabled: true
  schedule: "45 * * * *"
  resources:
    requests: {cpu: 250m, memory: 1Gi}
    limits: {memory: 2Gi}

merge:
  enabled: true # false where Airflow runs it
  schedule: "" # default: daily at the config's `merge.at`
  timeZone: "" # default: the config's `timezone`
  wait: 6h
  resources: # keep the limit above the config's `merge.memory`
    requests: {cpu: "1", memory: 2Gi}
    limits: {memory: 3Gi}

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
