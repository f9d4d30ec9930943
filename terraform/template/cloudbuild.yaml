# Beam's images have zstd layers, which Cloud Build's own Docker cannot read. Beam uses buildah here too.
steps:
  - name: quay.io/buildah/stable:v1.40.1
    entrypoint: sh
    args:
      - -c
      - >-
        buildah build --storage-driver=vfs --format=docker --build-arg=IMAGE=$_IMAGE --tag=$_IMAGE . &&
        buildah push --storage-driver=vfs $_IMAGE docker://$_IMAGE
timeout: 7200s
options:
  # The vfs driver keeps a whole copy of the file system for each layer of the base images.
  diskSizeGb: 200
  # A build under an account of its own must say where its log goes.
  logging: CLOUD_LOGGING_ONLY
