# One image for the Flex Template's launcher and for the workers, so both run the same code.

# Beam's version must be the one in requirements.txt, and all three images must have the same Python.
# The names are whole because buildah does not guess a registry.
FROM docker.io/apache/beam_python3.11_sdk:2.78.0 AS beam
FROM gcr.io/dataflow-templates-base/python311-template-launcher-base:20260122-rc00 AS launcher
FROM docker.io/library/python:3.11.13-slim-bookworm

COPY --from=beam /opt/apache/beam /opt/apache/beam
COPY --from=launcher /opt/google/dataflow/python_template_launcher /opt/google/dataflow/python_template_launcher

COPY terraform/template/requirements.txt /src/
RUN pip install --no-cache-dir --no-deps --requirement /src/requirements.txt

COPY pyproject.toml setup.py README.md /src/
COPY pipeline /src/pipeline
COPY templates /src/templates
RUN pip install --no-cache-dir --no-deps /src && pip check && rm -r /src

# In a folder of its own, since Python puts a script's neighbours first on the import path.
COPY pipeline/job/launcher.py /template/
ENV FLEX_TEMPLATE_PYTHON_PY_FILE=/template/launcher.py
# Everything is installed, so a worker need not make a virtual environment as it starts.
ENV RUN_PYTHON_SDK_IN_DEFAULT_ENVIRONMENT=1
# The image's own name, which `hostwatch run` gives the workers if the launcher passes none.
ARG IMAGE
ENV HOSTWATCH_IMAGE=$IMAGE

# Dataflow runs this as root on workers, and names the launcher itself when it launches.
ENTRYPOINT ["/opt/apache/beam/boot"]
