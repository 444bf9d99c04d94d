# One city on one machine; see docs/deployment.md. Every port is published on loopback only.
x-dseta: &dseta
  build: {context: .., dockerfile: docker/Dockerfile}
  restart: unless-stopped
  depends_on:
    kafka: {condition: service_healthy}
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  environment:
    DSETA_BROKERS: kafka:19092
    DSETA_CITY: ${DSETA_CITY:-city}
    DSETA_TIMEZONE: ${DSETA_TIMEZONE:?set DSETA_TIMEZONE to the time zone of the city, such as Europe/Lisbon}
    DSETA_HTTP__HOST: 0.0.0.0
    DSETA_HTTP__TOKEN:  # passed on, if it is set
    DSETA_LOG__FORMAT: json

x-data: &data ${CITY_DATA:?set CITY_DATA to the absolute path of the folder that holds links.csv}:/data:ro

services:
  learner:
    <<: *dseta
    command: [run, --network, /data/links.csv, --store, /store]
    volumes: [*data, "store:/store"]
    ports: ["127.0.0.1:8000:8000"]
    stop_grace_period: 90s
    healthcheck:
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:8000/healthz')"]
      start_period: 5m

  matcher:
    <<: *dseta
    command: [match, --network, /data/links.csv]
    volumes: [*data]

  worker:
    <<: *dseta
    build: {context: .., dockerfile: docker/Dockerfile, target: worker}
    command: [serve]
    deploy: {replicas: 2}
    ports: ["127.0.0.1:8001-8002:8000"]
    stop_grace_period: 15s
    healthcheck:
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:8000/readyz')"]
      start_period: 5m

  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LISTENERS: HOST://:9092,INSIDE://:19092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INSIDE://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-cluster.sh, cluster-id, --bootstrap-server, "kafka:19092"]
      interval: 15s
      start_period: 1m

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:12.1.1
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/dseta.yaml:ro
      - ./grafana/provider.yaml:/etc/grafana/provisioning/dashboards/dseta.yaml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/dseta.json:ro
    environment:  # anyone on this machine may look, and there is no administrator with a known password
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/dseta.json

volumes:
  kafka:
  prometheus:
  store:
