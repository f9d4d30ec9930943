# Where the image is kept, and the account that builds it. Cloud Build's default account is often an Editor.

resource "google_artifact_registry_repository" "images" {
  count         = var.dataflow ? 1 : 0
  project       = local.project
  location      = var.region
  repository_id = "hostwatch"
  format        = "DOCKER"

  # A worker that starts later must get the code that the job was launched with.
  docker_config {
    immutable_tags = true
  }
}

resource "google_service_account" "builder" {
  count        = var.dataflow ? 1 : 0
  project      = local.project
  account_id   = "hostwatch-builder"
  display_name = "hostwatch image builder"
}

resource "google_artifact_registry_repository_iam_member" "builder" {
  count      = var.dataflow ? 1 : 0
  project    = local.project
  location   = var.region
  repository = google_artifact_registry_repository.images[0].name
  role       = "roles/artifactregistry.writer"
  member     = google_service_account.builder[0].member
}

resource "google_storage_bucket_iam_member" "builder" {
  count  = var.dataflow ? 1 : 0
  bucket = google_storage_bucket.config.name
  role   = "roles/storage.objectViewer"
  member = google_service_account.builder[0].member
}

resource "google_project_iam_member" "builder" {
  count   = var.dataflow ? 1 : 0
  project = local.project
  role    = "roles/logging.logWriter"
  member  = google_service_account.builder[0].member
}
