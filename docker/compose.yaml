# hubsim for development. Events, checkpoints and the CA outlive the container.
#
#   docker compose --file docker/compose.yaml up --wait
name: hubsim

services:
  eventhubs:
    image: hubsim
    build:
      context: ..
      dockerfile: docker/Dockerfile
    environment:
      HUBSIM_AUTO_CREATE: "true"
    # On loopback only, since any credential is taken.
    ports:
      - 127.0.0.1:5672:5672
      - 127.0.0.1:5671:5671
      - 127.0.0.1:9092:9092
      - 127.0.0.1:5300:5300
      - 127.0.0.1:10000:10000
    volumes:
      - data:/data

volumes:
  data:
