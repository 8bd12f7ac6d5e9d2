# A three-member replica set for trying the tap. It has no login, so it is published on loopback only.
#
#   docker compose --file docker/docker-compose.yml up --wait
#   mongodb://127.0.0.1:27017,127.0.0.1:27018,127.0.0.1:27019/?replicaSet=rs0
#
# The members share one network namespace, so the addresses that they advertise are right inside and on the host.
name: tap-mongodb

x-member: &member
  image: mongo:8.0
  volumes:
    - ./replica-set.js:/replica-set.js:ro

x-health: &health
  interval: 5s
  timeout: 20s
  retries: 5
  start_period: 90s

services:
  mongodb-primary:
    <<: *member
    container_name: mongodb-primary
    command: [mongod, --replSet, rs0, --bind_ip_all, --port, "27017"]
    ports:
      - 127.0.0.1:27017:27017
      - 127.0.0.1:27018:27018
      - 127.0.0.1:27019:27019
    healthcheck:
      <<: *health
      test: [CMD, mongosh, --quiet, --port, "27017", /replica-set.js]

  mongodb-secondary-1:
    <<: *member
    container_name: mongodb-secondary-1
    command: [mongod, --replSet, rs0, --bind_ip_all, --port, "27018"]
    network_mode: service:mongodb-primary
    healthcheck:
      <<: *health
      test: [CMD, mongosh, --quiet, --port, "27018", /replica-set.js]

  mongodb-secondary-2:
    <<: *member
    container_name: mongodb-secondary-2
    command: [mongod, --replSet, rs0, --bind_ip_all, --port, "27019"]
    network_mode: service:mongodb-primary
    healthcheck:
      <<: *health
      test: [CMD, mongosh, --quiet, --port, "27019", /replica-set.js]

  # docker compose --file docker/docker-compose.yml run --rm tap --config ENV --discover
  tap:
    profiles: [tap]
    build:
      context: ..
      dockerfile: docker/Dockerfile
    network_mode: service:mongodb-primary
    environment:
      TAP_MONGODB_MONGODB_CONNECTION_STRING: mongodb://127.0.0.1:27017,127.0.0.1:27018,127.0.0.1:27019/?replicaSet=rs0
      TAP_MONGODB_DATABASE: ${TAP_MONGODB_DATABASE:-test}
    depends_on:
      mongodb-primary:
        condition: service_healthy
