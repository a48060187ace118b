# Build from the repository's root: docker build --file docker/Dockerfile --tag semel .
FROM rust:1.95-bookworm AS build
WORKDIR /semel
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/semel/target \
    cargo build --locked --release && cp target/release/semel /usr/local/bin/semel

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libssl3 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home --home-dir /var/lib/semel semel
COPY --from=build /usr/local/bin/semel /usr/local/bin/semel
USER 10001
WORKDIR /var/lib/semel
# Give `run` this folder with --state-dir. It is a cache: losing it costs a restore from Kafka.
VOLUME /var/lib/semel
EXPOSE 9464
ENTRYPOINT ["semel"]
CMD ["--help"]
