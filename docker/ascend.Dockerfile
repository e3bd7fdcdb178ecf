# From the project's folder: docker build -f docker/ascend.Dockerfile -t kernelopt-ascend .
# Triton-Ascend 3.2 pairs with CANN 8.5. For a 910C, put a3 in place of 910b.
ARG CANN=ascendai/cann:8.5.0-910b-ubuntu22.04-py3.11
FROM $CANN

# On x86-64, torch-npu accepts only the CPU build of torch.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN pip install --no-cache-dir --index-url "$TORCH_INDEX" torch==2.7.1

COPY . /opt/kernelopt
RUN pip install --no-cache-dir "/opt/kernelopt[npu,postgres,ray]"

WORKDIR /data
ENTRYPOINT ["/bin/bash", "-c", "source /usr/local/Ascend/ascend-toolkit/set_env.sh && exec kernelopt \"$@\"", "kernelopt"]
CMD ["--help"]
