# From the repository's root: docker build --file docker/Dockerfile --tag tap-mongodb .
FROM rust:1.100-trixie AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --features vendored-openssl

FROM debian:trixie-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /source/target/release/tap-mongodb /usr/local/bin/
RUN useradd --uid 10001 --create-home tap
USER 10001
WORKDIR /home/tap
ENTRYPOINT ["tap-mongodb"]
