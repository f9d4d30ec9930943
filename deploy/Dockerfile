# One image for `watch` and the agent. Build it from the top of the repository:
#   docker build --file deploy/Dockerfile --tag hostwatch .
FROM docker.io/library/python:3.11.13-slim-bookworm

# The same pinned versions as the Dataflow job.
COPY terraform/template/requirements.txt /src/
RUN pip install --no-cache-dir --no-deps --requirement /src/requirements.txt

COPY pyproject.toml setup.py README.md /src/
COPY pipeline /src/pipeline
COPY templates /src/templates
RUN pip install --no-cache-dir --no-deps /src && pip check && rm -r /src

# A new Docker volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 65532 --home-dir /tmp --no-create-home hostwatch && install -d --owner 65532 /data
USER 65532
ENTRYPOINT ["hostwatch"]
