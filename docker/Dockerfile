# From the repository's root: docker build -f docker/Dockerfile -t lakefeed:0.1.0 .
ARG BASE=docker.io/library/python:3.11-slim-bookworm

FROM ${BASE} AS build
ARG EXTRAS=all
WORKDIR /src
COPY pyproject.toml README.md requirements/real.txt ./
COPY lakefeed lakefeed
# The constraints give each library the version that the tests ran with.
RUN python -m venv /opt/lakefeed \
    && /opt/lakefeed/bin/pip install --no-cache-dir --constraint real.txt ".[${EXTRAS}]"

FROM ${BASE}
RUN groupadd --gid 10001 lakefeed \
    && useradd --uid 10001 --gid 10001 --no-log-init --create-home lakefeed \
    && install -d -o 10001 -g 10001 /lake
COPY --from=build /opt/lakefeed /opt/lakefeed
ENV PATH="/opt/lakefeed/bin:${PATH}" \
    LAKEFEED_CONFIG=/etc/lakefeed/lakefeed.yaml \
    PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /home/lakefeed
EXPOSE 9090
ENTRYPOINT ["lakefeed"]
CMD ["run", "--listen", "0.0.0.0:9090"]
