# The CPU image, from the repository's root:  docker build -f docker/Dockerfile --target cpu -t visrec .
# The CUDA image:                             docker build -f docker/Dockerfile --target cuda -t visrec:cuda .
FROM python:3.14-slim AS base
ENV PIP_NO_CACHE_DIR=1 HOME=/tmp VISREC_CACHE=/outputs/.cache NUMBA_CACHE_DIR=/outputs/.cache/numba \
    TRITON_CACHE_DIR=/outputs/.cache/triton HF_HOME=/outputs/.cache/models
RUN useradd --uid 1000 visrec && install -d -o visrec /data /outputs
COPY pyproject.toml README.md /source/
COPY conf /source/conf
COPY visrec_torch /source/visrec_torch
WORKDIR /outputs
VOLUME ["/data", "/outputs"]
ENTRYPOINT ["visrec"]
CMD ["train", "experiment=gender_svm"]

# PyPI's torch brings CUDA's libraries with it. Triton needs a C compiler when it first runs.
FROM base AS cuda
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev && rm -rf /var/lib/apt/lists/* \
    && pip install '/source[torchscript]'
USER 1000

FROM base AS cpu
RUN pip install --index-url https://download.pytorch.org/whl/cpu 'torch<2.16' torchvision \
    && pip install '/source[torchscript]'
USER 1000
