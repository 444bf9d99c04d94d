# From the repository's root: docker build -f docker/Dockerfile -t dseta .
FROM python:3.14-slim AS build
RUN pip install --no-cache-dir uv
COPY . /source
RUN uv venv /opt/dseta \
 && uv pip install --python /opt/dseta --no-cache --compile-bytecode --torch-backend cpu \
    --constraint /source/constraints.txt "/source[avro]"

FROM python:3.14-slim
# osmium's wheel needs libexpat, which the slim image lacks.
RUN apt-get update && apt-get install -y --no-install-recommends libexpat1 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 dseta && install -d -o dseta /store
COPY --from=build /opt/dseta /opt/dseta
ENV PATH=/opt/dseta/bin:$PATH NUMBA_CACHE_DIR=/tmp/numba
USER 10001
EXPOSE 8000
ENTRYPOINT ["dseta"]
