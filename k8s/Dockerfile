# From the checkout's root:
#   docker build -f k8s/Dockerfile -t tunefleet:cpu .
#   docker build -f k8s/Dockerfile -t tunefleet:cuda --build-arg EXTRAS=cluster,cuda .
# CUDA's libraries come from pip, and the driver from the node, so both have one base.
FROM python:3.14-slim
ARG EXTRAS=cluster

# KubeRay's probes may call wget.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*
COPY pyproject.toml constraints.txt README.md /src/
COPY configs /src/configs
COPY tunefleet /src/tunefleet
COPY cluster /src/cluster
COPY trainables /src/trainables
RUN pip install --no-cache-dir --constraint /src/constraints.txt "/src[${EXTRAS}]" && rm -r /src

RUN useradd --uid 1000 --create-home tunefleet
USER 1000
WORKDIR /home/tunefleet
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility RAY_USAGE_STATS_ENABLED=0
# GKE mounts the driver here.
ENV PATH=$PATH:/usr/local/nvidia/bin LD_LIBRARY_PATH=/usr/local/nvidia/lib64
CMD ["tunefleet", "--help"]
