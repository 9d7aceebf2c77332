# Both images must be Debian or Ubuntu, and the second's C library no older than the first's.
ARG BUILD_IMAGE=rust:1.95-slim-bookworm
ARG RUNTIME_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --release --bin toolcell

FROM ${RUNTIME_IMAGE}
RUN apt-get update \
    && apt-get install -y --no-install-recommends bash ca-certificates git \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 --shell /bin/bash toolcell \
    && install -d -o toolcell -g toolcell /work
COPY --from=build /src/target/release/toolcell /usr/local/bin/toolcell
# By number, so that Kubernetes can tell that it is not root.
USER 1000:1000
WORKDIR /work
ENTRYPOINT ["toolcell"]
CMD ["--help"]
