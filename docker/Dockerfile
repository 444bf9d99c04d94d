# From the repository's root, for every command:  docker build -f docker/Dockerfile -t dseta .
# For workers:                                    docker build -f docker/Dockerfile --target worker -t dseta-worker .
FROM python:3.14-slim AS build
RUN pip install --no-cache-dir uv && uv venv /opt/dseta
ENV VIRTUAL_ENV=/opt/dseta UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1 UV_CONSTRAINT=/source/constraints.txt
COPY . /source

FROM build AS build-slim
RUN uv pip install /source/slim

FROM build AS build-whole
RUN uv pip install --torch-backend cpu "/source[avro]"

FROM python:3.14-slim AS base
RUN useradd --uid 10001 dseta
ENV PATH=/opt/dseta/bin:$PATH NUMBA_CACHE_DIR=/tmp/numba
EXPOSE 8000
ENTRYPOINT ["dseta"]

FROM base AS worker
COPY --from=build-slim /opt/dseta /opt/dseta
USER 10001

FROM base AS whole
# osmium's wheel needs libexpat, which Python's image lacks.
RUN apt-get update && apt-get install -y --no-install-recommends libexpat1 && rm -rf /var/lib/apt/lists/* \
 && install -d -o dseta /store
COPY --from=build-whole /opt/dseta /opt/dseta
USER 10001
