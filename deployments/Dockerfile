# Build from the repository's root: docker build -f deployments/Dockerfile -t deepglo .
FROM python:3.12-slim

# The default build of torch brings several GB of CUDA. For a small image, pass the index of its CPU build.
ARG TORCH_INDEX
COPY constraints.txt /tmp/
RUN pip install --no-cache-dir ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} --constraint /tmp/constraints.txt torch

COPY . /tmp/deepglo
RUN pip install --no-cache-dir "/tmp/deepglo[postgres]" && rm -r /tmp/deepglo

RUN useradd --create-home --uid 1000 deepglo && install -d -o deepglo /project
USER deepglo
WORKDIR /project
ENTRYPOINT ["deepglo"]
CMD ["serve"]
