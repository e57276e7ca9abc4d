# A trial federation on one machine. It needs Docker 26 or later.
#   docker compose -f deploy/compose.yaml run --rm --build provision
#   docker compose -f deploy/compose.yaml up
# One container makes all the keys here. In a real federation each organisation keeps only its own
# service, and mounts its own identity on /identity, readable by user 10001 alone.
name: ppmarl

x-image: &image
  image: ppmarl
  pull_policy: never
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-party: &party
  <<: *image
  init: true
  restart: on-failure:5
  healthcheck:
    interval: 30s
    start_period: 60s
    test:
      - CMD
      - python
      - -c
      - |
        import grpc
        from grpc_health.v1.health_pb2 import HealthCheckRequest
        from grpc_health.v1.health_pb2_grpc import HealthStub
        HealthStub(grpc.insecure_channel("127.0.0.1:7412")).Check(HealthCheckRequest(), 5)

x-agent: &agent
  <<: *party
  networks: [hub, simulation]
  command: >-
    agent --coordinator coordinator:7410 --world world:7411
    --identity /identity --out /data/run --health 127.0.0.1:7412

x-identity: &identity {type: volume, source: keys, target: /identity, read_only: true}

services:
  provision:
    <<: *image
    build: {context: .., dockerfile: deploy/Containerfile}
    profiles: [provision]
    network_mode: none
    command: provision /keys --agents 3
    volumes: ["keys:/keys"]

  coordinator:
    <<: *party
    networks: [hub]
    command: >-
      coordinator drone --listen 0.0.0.0:7410 --public
      --identity /identity --out /data/run --health 127.0.0.1:7412
    volumes: [{<<: *identity, volume: {subpath: coordinator}}, "coordinator:/data"]

  world:
    <<: *party
    networks: [simulation]
    command: >-
      world drone --listen 0.0.0.0:7411 --public
      --identity /identity --out /data/run --health 127.0.0.1:7412
    volumes: [{<<: *identity, volume: {subpath: world}}, "world:/data"]

  agent_0:
    <<: *agent
    volumes: [{<<: *identity, volume: {subpath: agent_0}}, "agent_0:/data"]

  agent_1:
    <<: *agent
    volumes: [{<<: *identity, volume: {subpath: agent_1}}, "agent_1:/data"]

  agent_2:
    <<: *agent
    volumes: [{<<: *identity, volume: {subpath: agent_2}}, "agent_2:/data"]

networks:
  hub: {internal: true}
  simulation: {internal: true}

volumes:
  keys:
  coordinator:
  world:
  agent_0:
  agent_1:
  agent_2:
