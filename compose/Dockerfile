# Schedulers, workers and servers share this image. Build it from the repository's root:
#   docker build --file compose/Dockerfile --tag wf .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
    cargo build --release --locked && cp target/release/wf /wf

FROM python:3.13-slim-bookworm
# tini reaps the orphans that tasks leave.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install --yes --no-install-recommends git tini && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home wf && install --directory --owner wf --group wf /home/wf/.cache
COPY --from=build /wf /usr/local/bin/wf
USER 10001
WORKDIR /home/wf
ENV WF_LISTEN=0.0.0.0:9464 WF_LOG_FORMAT=json
EXPOSE 9464
HEALTHCHECK --interval=10s --start-period=10s \
    CMD ["python3", "-c", "import http.client as h, os; c = h.HTTPConnection('127.0.0.1', os.environ['WF_LISTEN'].split(':')[-1]); c.request('GET', '/readyz'); assert c.getresponse().status == 200"]
ENTRYPOINT ["tini", "--", "wf"]
CMD ["worker"]
