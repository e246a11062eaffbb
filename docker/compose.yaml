# A sample of the whole pipeline. Its passwords are public, so its ports are published on loopback only.
name: lakefeed

x-health: &health
  interval: 5s
  timeout: 10s
  retries: 60

services:
  mysql:
    image: mysql:8.4
    environment:
      MYSQL_ROOT_PASSWORD: sample-root
    volumes:
      - mysql:/var/lib/mysql
      - ./stack/shop.sql:/docker-entrypoint-initdb.d/shop.sql:ro
    healthcheck:
      <<: *health
      # Over TCP, which the server that runs shop.sql does not offer.
      test: [CMD, mysqladmin, ping, --host=127.0.0.1, --silent]

  kafka:
    image: apache/kafka:4.3.1
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      <<: *health
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:9092"]

  connect:
    build: connect
    environment:
      KAFKA_HEAP_OPTS: -Xmx768m
    volumes:
      - connect:/var/lib/kafka/data
    depends_on:
      mysql: {condition: service_healthy}
      kafka: {condition: service_healthy}
    healthcheck:
      <<: *health
      test: [CMD-SHELL, "wget -qO- http://127.0.0.1:8083/connectors/shop/tasks/0/status | grep -q RUNNING"]

  metastore:
    image: apache/hive:4.0.0
    environment:
      SERVICE_NAME: metastore
    volumes:
      - lake:/lake:ro
    healthcheck:
      <<: *health
      test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/9083"]

  lakefeed:
    build:
      context: ..
      dockerfile: docker/Dockerfile
    command: [run, --listen, "0.0.0.0:9090"]
    init: true
    read_only: true
    restart: unless-stopped
    stop_grace_period: 2m
    environment:
      READER_PASSWORD: sample-reader
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - lake:/lake
      - spill:/tmp
      - ./stack/lakefeed.yaml:/etc/lakefeed/lakefeed.yaml:ro
    depends_on:
      connect: {condition: service_healthy}
      metastore: {condition: service_healthy}
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:9090/readyz')"]

  trino:
    image: trinodb/trino:434 # has a health check of its own
    ports: ["127.0.0.1:8080:8080"]
    volumes:
      - lake:/lake:ro
      - ./stack/trino:/etc/trino/catalog:ro
    depends_on:
      metastore: {condition: service_healthy}

  prometheus:
    image: prom/prometheus:v2.53.0
    ports: ["127.0.0.1:9091:9090"]
    volumes:
      - ./stack/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../deploy/prometheus/alerts.yaml:/etc/prometheus/alerts.yaml:ro
    healthcheck:
      <<: *health
      test: [CMD, wget, -qO-, "http://127.0.0.1:9090/-/ready"]

  grafana:
    image: grafana/grafana:11.2.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/lakefeed.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./stack/grafana/datasource.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro
      - ./stack/grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/lakefeed.yaml:ro
      - ../deploy/grafana:/etc/grafana/dashboards:ro
    healthcheck:
      <<: *health
      test: [CMD, wget, -qO-, "http://127.0.0.1:3000/api/health"]

volumes:
  mysql:
  kafka:
  connect:
  lake:
  spill:
