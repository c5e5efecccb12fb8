# Two CARLA servers, and a capture from them. Needs the NVIDIA Container Toolkit, set up as Docker's `nvidia` runtime.
#
#   export COMPOSE_FILE=docker/compose.yaml HOST_UID=$(id -u) HOST_GID=$(id -g)
#   TOWN=Town01 PAIRS=100000 docker compose up --build --detach
#   docker compose logs --follow capture
#   docker compose down
#   H5=town01.h5 docker compose run --build --rm train
#
# DATA                               the absolute path of a folder for recordings and runs (default: the repository)
# TRAFFIC_GPU, EMPTY_GPU, TRAIN_GPU  one index or UUID each (default: 0)
# CAPTURE_ARGS, TRAIN_ARGS           more options for the two commands
name: dynafill

# No health check: a few hundred connections to its port crash a server.
x-server: &server
  build:
    context: ../carla_capture/servers
    dockerfile: server.Dockerfile
  runtime: nvidia # a device reservation alone leaves out files that Vulkan needs
  init: true
  restart: unless-stopped
  ulimits:
    core: 0 # each crash would dump gigabytes
  networks: [pair] # no port is published, because CARLA has no authentication

x-client: &client
  build:
    context: ..
    dockerfile: docker/Dockerfile
  init: true
  user: ${HOST_UID:-1000}:${HOST_GID:-1000}
  volumes:
    - type: bind
      source: ${DATA:-..}
      target: /data
      bind:
        create_host_path: false # Docker would create it for root

services:
  traffic:
    <<: *server
    command: >-
      bash CarlaUE4.sh -RenderOffScreen -nosound -quality-level=Epic -carla-rpc-port=2000
      -windowed -ForceRes -ResX=320 -ResY=180
    environment:
      NVIDIA_VISIBLE_DEVICES: ${TRAFFIC_GPU:-0}

  empty:
    <<: *server
    command: >-
      bash CarlaUE4.sh -RenderOffScreen -nosound -quality-level=Epic -carla-rpc-port=2010
      -windowed -ForceRes -ResX=320 -ResY=180
    environment:
      NVIDIA_VISIBLE_DEVICES: ${EMPTY_GPU:-0}

  capture:
    <<: *client
    command: >-
      carla-capture run --servers traffic:2000,empty:2010 --wait 300 --town ${TOWN:-Town01}
      ${PAIRS:+--pairs ${PAIRS}} ${CAPTURE_ARGS:-}
    depends_on: [traffic, empty]
    networks: [pair] # it needs only the servers
    stop_grace_period: 2h # a stopped capture joins its sequences into one file, of up to hundreds of gigabytes

  train:
    <<: *client
    profiles: [train]
    command: dynafill-train --h5 ${H5:-town01.h5} ${TRAIN_ARGS:-}
    runtime: nvidia
    environment:
      NVIDIA_VISIBLE_DEVICES: ${TRAIN_GPU:-0}
      NVIDIA_DRIVER_CAPABILITIES: compute,utility
    network_mode: none
    shm_size: 8gb # the loader's workers pass batches through it, and Docker's default is 64 MB
    stop_grace_period: 2m

networks:
  pair:
    internal: true
