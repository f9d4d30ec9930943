# The account of the launcher and the workers, or of `hostwatch watch`, and all that it may do in the job's project.

resource "google_service_account" "worker" {
  project      = local.project
  account_id   = "hostwatch-worker"
  display_name = "hostwatch Dataflow worker"
}

# To update a job, the launcher lists the jobs to find the running one. That takes dataflow.viewer.
resource "google_project_iam_member" "worker" {
  for_each = toset(var.dataflow ? ["roles/dataflow.viewer", "roles/dataflow.worker", "roles/monitoring.metricWriter"] : [])
  project  = local.project
  role     = each.key
  member   = google_service_account.worker.member
}

# Dataflow reads the subscription's settings as well as its messages.
resource "google_pubsub_subscription_iam_member" "worker" {
  for_each     = toset(["roles/pubsub.subscriber", "roles/pubsub.viewer"])
  project      = local.project
  subscription = google_pubsub_subscription.job.name
  role         = each.key
  member       = google_service_account.worker.member
}

resource "google_pubsub_topic_iam_member" "worker" {
  project = local.project
  topic   = google_pubsub_topic.alerts.name
  role    = "roles/pubsub.publisher"
  member  = google_service_account.worker.member
}

# bigquery.dataEditor could also read and drop the tables.
resource "google_project_iam_custom_role" "row_writer" {
  project     = local.project
  role_id     = "hostwatchRowWriter"
  title       = "hostwatch row writer"
  permissions = ["bigquery.datasets.get", "bigquery.tables.get", "bigquery.tables.updateData"]
}

resource "google_bigquery_dataset_iam_member" "worker" {
  project    = local.project
  dataset_id = google_bigquery_dataset.hostwatch.dataset_id
  role       = google_project_iam_custom_role.row_writer.name
  member     = google_service_account.worker.member
}

resource "google_storage_bucket_iam_member" "worker_config" {
  bucket = google_storage_bucket.config.name
  role   = "roles/storage.objectViewer"
  member = google_service_account.worker.member
}

resource "google_storage_bucket_iam_member" "worker_work" {
  count  = var.dataflow ? 1 : 0
  bucket = google_storage_bucket.work[0].name
  role   = "roles/storage.objectAdmin"
  member = google_service_account.worker.member
}

resource "google_artifact_registry_repository_iam_member" "worker" {
  count      = var.dataflow ? 1 : 0
  project    = local.project
  location   = var.region
  repository = google_artifact_registry_repository.images[0].name
  role       = "roles/artifactregistry.reader"
  member     = google_service_account.worker.member
}
