FROM python:3.14-slim

COPY pyproject.toml README.md constraints.txt /src/
COPY hitherto /src/hitherto
COPY stream_app /src/stream_app
COPY training /src/training
RUN pip install --no-cache-dir -c /src/constraints.txt '/src[formats]' \
    && groupadd --gid 10001 hitherto \
    && useradd --uid 10001 --gid 10001 --create-home hitherto \
    && install -d -o hitherto -g hitherto /data

# The installed package is read-only to this user, so compiled kernels are cached beside the data.
ENV NUMBA_CACHE_DIR=/data/kernels PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /data
EXPOSE 6066
CMD ["hitherto", "--help"]
