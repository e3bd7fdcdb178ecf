# From the project's folder: docker build -f docker/cpu.Dockerfile -t kernelopt .
# Huawei's compiler has no wheels past Python 3.11.
FROM python:3.11-slim-bookworm

RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev llvm-19 mlir-19-tools \
    && rm -rf /var/lib/apt/lists/*

# Plain torch is a CUDA build of several GB.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
ARG TORCH=2.13.0
RUN pip install --no-cache-dir --index-url "$TORCH_INDEX" "torch==$TORCH"

COPY . /opt/kernelopt
# With the toolchain in the environment, a run downloads nothing.
RUN pip install --no-cache-dir "/opt/kernelopt[ascend,postgres,ray]"

RUN useradd --create-home --uid 1000 kernelopt
USER kernelopt
WORKDIR /data
ENTRYPOINT ["kernelopt"]
CMD ["--help"]
