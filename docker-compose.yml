# Starts Kafka, trains on simulated transactions, runs a worker and feeds it unseen ones, with their logins,
# issuer answers and chargebacks.
#
#   docker compose up
#   docker compose exec worker cat token    # the password for the console, with any user name
#   open http://127.0.0.1:6066/
#
# `docker compose down --volumes` deletes everything, so that the next `up` trains and feeds again.
name: hitherto

x-hitherto: &hitherto
  build: .
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes: ["data:/data"]

x-connection: &connection
  HITHERTO_BROKER: kafka:19092
  HITHERTO_APP: demo

services:
  kafka:
    image: apache/kafka:4.4.0
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LISTENERS: INSIDE://kafka:19092,HOST://0.0.0.0:9092,CONTROLLER://127.0.0.1:19093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:19093
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 15s
      timeout: 15s
      start_period: 60s

  train:
    <<: *hitherto
    command:
      - sh
      - -ec
      - |
        test -s token || (umask 077; python -c "import secrets; print(secrets.token_urlsafe())" > token)
        test -d model && exit
        hitherto simulate --rows ${DEMO_ROWS:-200000} --seed 1 -o past.parquet --streams past
        hitherto simulate --rows ${DEMO_ROWS:-200000} --seed 2 -o unseen.parquet --streams unseen
        hitherto train past.parquet --spec paysim-streams -o model \
          --stream logins=past/logins.parquet --stream answers=past/answers.parquet --stream frauds=past/frauds.parquet

  worker:
    <<: *hitherto
    command: [hitherto, worker, --model, model, --state-dir, state]
    environment:
      <<: *connection
      HITHERTO_HOST: 0.0.0.0
      HITHERTO_PORT: 6066
      HITHERTO_TOKEN_FILE: token
    ports: ["127.0.0.1:6066:6066"]
    restart: unless-stopped
    stop_grace_period: 30s
    depends_on:
      kafka: { condition: service_healthy }
      train: { condition: service_completed_successfully }
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import os, urllib.request; urllib.request.urlopen(f"http://127.0.0.1:{os.environ['HITHERTO_PORT']}/ready")
      interval: 5s
      timeout: 5s
      start_period: 120s

  feed:
    <<: *hitherto
    # Only once: the logins have no ids, so a second feed would count each of them twice.
    command:
      - sh
      - -ec
      - |
        test -e fed && exit
        touch fed
        exec hitherto send unseen.parquet --spec paysim-streams --rate ${DEMO_RATE:-400} \
          --stream logins=unseen/logins.parquet --stream answers=unseen/answers.parquet --stream frauds=unseen/frauds.parquet
    environment: *connection
    depends_on:
      worker: { condition: service_healthy }

volumes:
  data:
  kafka:
