# Three brokers, and semel running config/clicks/pipeline.toml on them.
#   docker compose --file docker/compose.yaml up --build
# From the host, the brokers are localhost:19092, localhost:29092 and localhost:39092, and the status page is
# http://localhost:9464. With `--profile monitoring`, Prometheus and the alert rules are at http://localhost:9090.

x-kafka: &kafka
  image: apache/kafka:4.4.0
  healthcheck:
    test: ["CMD", "/opt/kafka/bin/kafka-broker-api-versions.sh", "--bootstrap-server", "localhost:9092"]
    interval: 10s
    timeout: 20s
    retries: 12

x-kafka-settings: &kafka-settings
  CLUSTER_ID: c2VtZWwtY29tcG9zZS0wMQ
  KAFKA_PROCESS_ROLES: broker,controller
  KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka-1:9093,2@kafka-2:9093,3@kafka-3:9093
  KAFKA_LISTENERS: INSIDE://:9092,CONTROLLER://:9093,OUTSIDE://:9094
  KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT,OUTSIDE:PLAINTEXT
  KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
  KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
  KAFKA_DEFAULT_REPLICATION_FACTOR: "3"
  KAFKA_MIN_INSYNC_REPLICAS: "2"
  KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
  KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
  KAFKA_LOG_DIRS: /var/lib/kafka/data
  KAFKA_HEAP_OPTS: -Xmx768m

services:
  kafka-1:
    <<: *kafka
    environment:
      <<: *kafka-settings
      KAFKA_NODE_ID: "1"
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka-1:9092,OUTSIDE://localhost:19092
    ports: ["127.0.0.1:19092:9094"]
    volumes: ["kafka-1:/var/lib/kafka/data"]

  kafka-2:
    <<: *kafka
    environment:
      <<: *kafka-settings
      KAFKA_NODE_ID: "2"
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka-2:9092,OUTSIDE://localhost:29092
    ports: ["127.0.0.1:29092:9094"]
    volumes: ["kafka-2:/var/lib/kafka/data"]

  kafka-3:
    <<: *kafka
    environment:
      <<: *kafka-settings
      KAFKA_NODE_ID: "3"
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka-3:9092,OUTSIDE://localhost:39092
    ports: ["127.0.0.1:39092:9094"]
    volumes: ["kafka-3:/var/lib/kafka/data"]

  # The source topic belongs to whoever writes the clicks, so it is made here and not by semel.
  source-topic:
    image: apache/kafka:4.4.0
    command: >-
      /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka-1:9092
      --create --if-not-exists --topic clicks --partitions 3 --replication-factor 3
    depends_on:
      kafka-1: { condition: service_healthy }
      kafka-2: { condition: service_healthy }
      kafka-3: { condition: service_healthy }

  semel:
    build:
      context: ..
      dockerfile: docker/Dockerfile
    command: run /etc/semel/pipeline.toml --state-dir /var/lib/semel/clicks --listen 0.0.0.0:9464
    ports: ["127.0.0.1:9464:9464"]
    environment:
      KAFKA_BROKERS: kafka-1:9092,kafka-2:9092,kafka-3:9092
    volumes:
      - ../config/clicks:/etc/semel:ro
      - semel:/var/lib/semel
    restart: on-failure
    depends_on:
      source-topic: { condition: service_completed_successfully }

  prometheus:
    image: prom/prometheus:v2.42.0
    profiles: [monitoring]
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./monitoring:/etc/prometheus:ro

volumes:
  kafka-1:
  kafka-2:
  kafka-3:
  semel:
