# An application on the Python SDK that keeps working through a failover from one region to another.
#
#   docker compose --file docker/failover/compose.yaml run --rm app
#   docker compose --file docker/failover/compose.yaml down --volumes
name: hubsim-failover

services:
  eventhubs:
    image: hubsim
    build:
      context: ../..
      dockerfile: docker/Dockerfile
    environment:
      HUBSIM_HUB: orders:2
      HUBSIM_REGIONS: east,west

  app:
    build: .
    depends_on:
      eventhubs:
        condition: service_healthy
    environment:
      HUBSIM_ADMIN: http://eventhubs:5300
      EVENTHUB_NAME: orders
      EVENTHUB_CONNECTION_STRING: Endpoint=sb://eventhubs;SharedAccessKeyName=RootManageSharedAccessKey;SharedAccessKey=SAS_KEY_VALUE;UseDevelopmentEmulator=true;
