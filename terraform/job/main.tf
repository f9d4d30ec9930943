# The Flex Template and the running job. ../deploy fills in `job` and `tag`.

terraform {
  required_version = ">= 1.9"
  required_providers {
    google = {
      source  = "hashicorp/google"
      version = "~> 7.33"
    }
    google-beta = {
      source  = "hashicorp/google-beta"
      version = "~> 7.33"
    }
  }
}

locals {
  image = "${var.job.image}:${var.tag}"
}

# The tag is in the path because a new path is what makes Terraform update the job.
resource "google_storage_bucket_object" "template" {
  bucket       = var.job.config_bucket
  name         = "flex-templates/${var.tag}.json"
  content_type = "application/json"
  content = jsonencode({
    image    = local.image
    sdkInfo  = { language = "PYTHON" }
    metadata = jsondecode(file("${path.module}/../template/metadata.json"))
  })
}

resource "google_dataflow_flex_template_job" "hostwatch" {
  provider                = google-beta
  project                 = var.job.project_id
  region                  = var.job.region
  name                    = var.job.name
  container_spec_gcs_path = "gs://${var.job.config_bucket}/${google_storage_bucket_object.template.name}"
  parameters              = merge(var.job.parameters, { for version in compact([var.update_compatibility_version]) : "update_compatibility_version" => version })
  transform_name_mapping  = var.transform_name_mapping
  sdk_container_image     = local.image
  service_account_email   = var.job.service_account
  subnetwork              = var.job.subnetwork
  ip_configuration        = "WORKER_IP_PRIVATE"
  temp_location           = "gs://${var.job.work_bucket}/temp"
  staging_location        = "gs://${var.job.work_bucket}/staging"
  machine_type            = var.machine_type
  max_workers             = var.max_workers
  enable_streaming_engine = true

  # The default, cancel, would leave open alerts firing for ever.
  on_delete = "drain"

  # Any difference in max_workers makes the provider drain and replace the job, which closes its open incidents.
  # Ignore nothing else: the provider may read a Python job's settings back as empty, and an update would then
  # send those empty values.
  lifecycle {
    ignore_changes = [max_workers]
  }
}
