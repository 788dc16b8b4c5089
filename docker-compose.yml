# A demonstration on one machine: a coordinator and five banks with generated ledgers.
#
#   docker compose up --build
#   docker compose cp coordinator:/state/coordinator/runs/demo/report.html .
#   docker compose down --volumes
#
# No port is published. To deploy for real, see docs/coordinator.md and docs/bank.md.

x-confined: &confined
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-bank: &bank
  <<: *confined
  image: fedgat-bank
  pull_policy: never # the service `ledger` builds it
  restart: unless-stopped
  stop_grace_period: 20s
  environment:
    FEDGAT_POST: /post
    FEDGAT_THREADS: "1" # five banks share this machine
  depends_on:
    ledger:
      condition: service_completed_successfully

services:
  ledger:
    <<: *confined
    image: fedgat-bank
    build:
      context: .
      dockerfile: clients/Dockerfile
    network_mode: none
    command: [/src/fedgat/clients/demo-ledger.sh, /sites]
    volumes:
      - bank-01-site:/sites/bank-01
      - bank-02-site:/sites/bank-02
      - bank-03-site:/sites/bank-03
      - bank-04-site:/sites/bank-04
      - bank-05-site:/sites/bank-05

  coordinator:
    <<: *confined
    image: fedgat-coordinator
    build:
      context: .
      dockerfile: server/Dockerfile
    restart: unless-stopped
    environment:
      FEDGAT_ADDRESS: coordinator:8443
      FEDGAT_POST: /post
      FEDGAT_BANKS: "5"
    volumes: ["coordinator-home:/state", "post:/post"]
    healthcheck:
      test: [CMD, fedgat, coordinator, status, /state/coordinator]
      interval: 15s
      start_period: 5m

  train:
    <<: *confined
    image: fedgat-coordinator
    pull_policy: never
    # The Control API is on the coordinator's loopback, and nowhere else.
    network_mode: service:coordinator
    command: [/src/fedgat/server/demo-train.sh]
    volumes: ["coordinator-home:/state"]
    depends_on:
      coordinator:
        condition: service_healthy

  bank-01:
    <<: *bank
    volumes: ["bank-01-site:/site:ro", "bank-01-home:/state", "post:/post"]

  bank-02:
    <<: *bank
    volumes: ["bank-02-site:/site:ro", "bank-02-home:/state", "post:/post"]

  bank-03:
    <<: *bank
    volumes: ["bank-03-site:/site:ro", "bank-03-home:/state", "post:/post"]

  bank-04:
    <<: *bank
    volumes: ["bank-04-site:/site:ro", "bank-04-home:/state", "post:/post"]

  bank-05:
    <<: *bank
    volumes: ["bank-05-site:/site:ro", "bank-05-home:/state", "post:/post"]

volumes:
  post: # public files only: the cards, and the federation file
  coordinator-home:
  bank-01-site:
  bank-01-home:
  bank-02-site:
  bank-02-home:
  bank-03-site:
  bank-03-home:
  bank-04-site:
  bank-04-home:
  bank-05-site:
  bank-05-home:
