# What people write and workers read: the config, silences, message templates and the Flex Template.
resource "google_storage_bucket" "config" {
  project                     = local.project
  name                        = "${var.project_id}-hostwatch"
  location                    = var.region
  uniform_bucket_level_access = true
  public_access_prevention    = "enforced"

  # A bad edit of the config can be undone for a month.
  versioning {
    enabled = true
  }
  lifecycle_rule {
    condition {
      days_since_noncurrent_time = 30
    }
    action {
      type = "Delete"
    }
  }
  lifecycle_rule {
    condition {
      age            = 7
      matches_prefix = ["source/"]
    }
    action {
      type = "Delete"
    }
  }
}

# Dataflow's own files. Nothing here expires: a worker that starts months later still reads them.
resource "google_storage_bucket" "work" {
  count                       = var.dataflow ? 1 : 0
  project                     = local.project
  name                        = "${var.project_id}-hostwatch-work"
  location                    = var.region
  uniform_bucket_level_access = true
  public_access_prevention    = "enforced"
  force_destroy               = true

  soft_delete_policy {
    retention_duration_seconds = 0
  }
}
