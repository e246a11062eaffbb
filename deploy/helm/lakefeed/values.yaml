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
mountedSecrets: [] # names of Secrets whose keys become the files /secrets/NAME/KEY, such as TLS keys

# For a lake that is not in a bucket: a ReadWriteMany claim, which is mounted at the config's `lake`.
lakeClaim: ""
# More of them for every pod.
volumes: []
volumeMounts: []

serviceAccount:
  name: "" # one that exists; default: the chart makes one
  annotations: {} # of the one that the chart makes: its identity in AWS, Google Cloud or Azure
podLabels: {} # such as azure.workload.identity/use: "true"

# The memory limits fit the config's default `merge.memory` of 2GiB. docs/deploy.md says how they grow with it.
ingest: # also keeps the live tables
  replicas: 1 # more than the topics have partitions would idle
  terminationGracePeriodSeconds: 120 # for the last flush
  resources:
    requests: {cpu: 500m, memory: 1Gi}
    limits: {memory: 6Gi}

monitor: # also heals the tables with `heal: true`
  enabled: true
  terminationGracePeriodSeconds: 30
  resources:
    requests: {cpu: 100m, memory: 512Mi}
    limits: {memory: 8Gi}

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
  resources:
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
