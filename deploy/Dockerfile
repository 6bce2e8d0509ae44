# From the repository's root: docker build -f deploy/Dockerfile -t vatn .
FROM node:22-bookworm-slim AS console
WORKDIR /console
COPY console .
RUN npm ci --omit=dev --ignore-scripts && npm run build

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
COPY --from=console /console/dist /console
ENV VATN_CONSOLE_DIST=/console
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked && cp target/release/vatn /vatn

FROM debian:bookworm-slim
# curl is for health checks, and Python for jobs.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl python3 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home --home-dir /var/lib/vatn vatn
COPY --from=build /vatn /usr/local/bin/vatn
COPY python/vatn /usr/lib/python3/dist-packages/vatn
USER 10001
WORKDIR /var/lib/vatn
ENV VATN_LAKE=/var/lib/vatn/lake
EXPOSE 8181 5433 32010 7070
ENTRYPOINT ["vatn"]
CMD ["serve", "--listen=0.0.0.0:8181", "--pg-listen=0.0.0.0:5433", "--flight-listen=0.0.0.0:32010"]
