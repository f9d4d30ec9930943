locals {
  job = {
    name            = "hostwatch"
    project_id      = var.project_id
    region          = var.region
    service_account = google_service_account.worker.email
    subnetwork      = local.subnetwork
    image           = one([for each in google_artifact_registry_repository.images : "${var.region}-docker.pkg.dev/${var.project_id}/${each.repository_id}/hostwatch"])
    config_bucket   = google_storage_bucket.config.name
    work_bucket     = one(google_storage_bucket.work[*].name)
    parameters = merge(
      {
        subscription = google_pubsub_subscription.job.id
        dataset      = local.dataset
        config       = "gs://${google_storage_bucket.config.name}/config/hostwatch.yaml"
      },
      length(var.watch_projects) > 0 ? { watch = join(",", var.watch_projects) } : {},
    )
  }
}

output "config" {
  description = "Where the job reads its config."
  value       = local.job.parameters.config
}

output "secrets" {
  description = "Each secret's reference, as the config spells it."
  value       = { for name in var.secrets : name => strcontains(name, "/") ? "secret:${name}" : "secret:projects/${var.project_id}/secrets/${name}" }
}

output "entries_topic" {
  description = "For hostwatch simulate --topic."
  value       = google_pubsub_topic.entries.id
}

output "alerts_topic" {
  description = "For a pubsub receiver in the config."
  value       = google_pubsub_topic.alerts.id
}

output "dataset" {
  description = "For --dataset."
  value       = local.dataset
}

output "worker" {
  description = "The job's service account, for grants on topics and secrets of your own."
  value       = local.job.service_account
}

output "image" {
  description = "The image's name, without a tag."
  value       = local.job.image
}

# No region is named, because Cloud Build gives some projects, new ones above all, no quota in most regions.
output "build_flags" {
  description = "For gcloud builds submit."
  value = !var.dataflow ? null : join(" ", [
    "--project=${var.project_id}",
    "--service-account=${google_service_account.builder[0].name}",
    "--gcs-source-staging-dir=gs://${google_storage_bucket.config.name}/source",
  ])
}

output "run_flags" {
  description = "For hostwatch run, to launch on Dataflow without the Flex Template."
  value = !var.dataflow ? null : join(" ", concat(
    [for name, value in local.job.parameters : "--${name}=${value}" if name != "watch"],
    [for id in var.watch_projects : "--watch=${id}"],
    [
      "--runner=DataflowRunner",
      "--job_name=${local.job.name}",
      "--project=${var.project_id}",
      "--region=${var.region}",
      "--service_account_email=${local.job.service_account}",
      "--subnetwork=${local.job.subnetwork}",
      "--no_use_public_ips",
      "--temp_location=gs://${local.job.work_bucket}/temp",
      "--staging_location=gs://${local.job.work_bucket}/staging",
    ],
  ))
}

output "watch_flags" {
  description = "For hostwatch watch, in place of the job."
  value       = join(" ", [for name in ["subscription", "dataset", "config"] : "--${name}=${local.job.parameters[name]}"])
}

output "sinks" {
  description = "The projects, folder or organization that have a sink."
  value       = join(" ", local.scopes)
}

output "tables" {
  description = "The dataset's tables."
  value       = join(" ", keys(google_bigquery_table.table))
}

output "region" {
  description = "Where the job runs."
  value       = var.region
}

output "job" {
  description = "The variable of the same name in job/."
  value       = var.dataflow ? local.job : null
}
