# Build from the repository's root, for amd64 or arm64, with BuildKit:
#
#   docker build --file docker/Dockerfile --tag hubsim .
#   docker build --file docker/Dockerfile --tag hubsim --target prebuilt .   # takes dist/ARCH/hubsim

FROM rust:1-alpine AS build
RUN apk add --no-cache musl-dev
WORKDIR /src
COPY . .
ARG TARGETARCH
RUN --mount=type=cache,id=hubsim-registry-$TARGETARCH,target=/usr/local/cargo/registry \
    --mount=type=cache,id=hubsim-target-$TARGETARCH,target=/src/target \
    cargo build --profile dist --locked --package hubsim && cp target/dist/hubsim /hubsim

# An empty image has no shell to make directories with. The roots are for reaching real Azure accounts.
FROM --platform=$BUILDPLATFORM alpine:3 AS layout
RUN mkdir -p /layout/data /layout/tmp /layout/etc/ssl/certs && \
    chmod 1777 /layout/data /layout/tmp && \
    cp /etc/ssl/certs/ca-certificates.crt /layout/etc/ssl/certs/

FROM scratch AS base
COPY --from=layout /layout/ /
# By the ready file, commands inside find the emulator and its key. /dev/shm can be written even under --read-only.
ENV PATH=/usr/local/bin HUBSIM_BIND=0.0.0.0 HUBSIM_DATA=/data HUBSIM_READY_FILE=/dev/shm/hubsim.json
USER 65532:65532
VOLUME /data
# AMQP, AMQP with TLS, Kafka, health and the admin API, Blob
EXPOSE 5672 5671 9092 5300 10000
HEALTHCHECK --interval=2s --timeout=6s --start-period=60s CMD ["hubsim", "health"]
ENTRYPOINT ["hubsim"]

FROM base AS prebuilt
ARG TARGETARCH
COPY --chmod=0755 dist/$TARGETARCH/hubsim /usr/local/bin/hubsim

FROM base AS source
COPY --from=build /hubsim /usr/local/bin/hubsim
