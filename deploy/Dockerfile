# From the repository's root: docker build --file deploy/Dockerfile --tag toolgate .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package toolgate

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /source/target/release/toolgate /usr/local/bin/toolgate
USER 65532:65532
EXPOSE 8080 8081
ENTRYPOINT ["/usr/local/bin/toolgate"]
