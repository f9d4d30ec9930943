# terraform test -var-file=example.tfvars

mock_provider "google" {
  source = "./tests/mocks"
}

run "the_example" {
  assert {
    condition = alltrue([
      for id in ["acme-prod", "acme-batch"] :
      google_logging_project_sink.sink["projects/${id}"].project == id &&
      google_logging_project_sink.sink["projects/${id}"].destination == "pubsub.googleapis.com/projects/acme-hostwatch/topics/hostwatch-entries" &&
      google_pubsub_topic_iam_member.entry_sink["projects/${id}"].role == "roles/pubsub.publisher" &&
      google_project_iam_member.reader[id].role == google_project_iam_custom_role.reader[id].name
    ])
    error_message = "Each watched project needs a sink that may publish, and the reader role."
  }
  assert {
    condition = alltrue([
      for part in ["audit.googleapis.com/system_event", "audit.googleapis.com/activity", "operation.last=true", "hostwatch-agent"] :
      strcontains(google_logging_project_sink.sink["projects/acme-prod"].filter, part)
    ])
    error_message = "The sink must carry system events, finished calls and the agent's warnings."
  }
  assert {
    condition     = google_pubsub_subscription.job.expiration_policy[0].ttl == ""
    error_message = "The subscription must never expire."
  }
  assert {
    condition = (
      google_pubsub_subscription.job.message_retention_duration == "604800s" &&
      length(google_pubsub_subscription.job.dead_letter_policy) + length(google_pubsub_subscription.job.retry_policy) == 0
    )
    error_message = "Entries wait 7 days, and retries are left to Dataflow."
  }
  assert {
    condition = google_project_iam_custom_role.reader["acme-prod"].permissions == toset([
      "compute.instances.get", "compute.instances.list", "compute.instanceGroupManagers.list",
    ])
    error_message = "In a watched project the job may only read VMs and groups."
  }
  assert {
    condition = (
      toset([for grant in google_project_iam_member.worker : "${grant.project} ${grant.role}"]) ==
      toset(["acme-hostwatch roles/dataflow.viewer", "acme-hostwatch roles/dataflow.worker", "acme-hostwatch roles/monitoring.metricWriter"])
    )
    error_message = "The worker has three project-wide roles, all in the job's project."
  }
  assert {
    condition = (
      google_bigquery_dataset_iam_member.worker.role == "projects/acme-hostwatch/roles/hostwatchRowWriter" &&
      google_project_iam_custom_role.row_writer.permissions == toset(["bigquery.datasets.get", "bigquery.tables.get", "bigquery.tables.updateData"])
    )
    error_message = "The worker adds rows, and can neither read nor drop a table."
  }
  assert {
    condition = (
      google_pubsub_topic_iam_member.worker.topic == "hostwatch-alerts" &&
      google_storage_bucket_iam_member.worker_config.role == "roles/storage.objectViewer" &&
      google_storage_bucket_iam_member.worker_work[0].bucket != split("/", output.config)[2] &&
      google_artifact_registry_repository_iam_member.worker[0].role == "roles/artifactregistry.reader" &&
      [for grant in google_secret_manager_secret_iam_member.worker : grant.secret_id] == ["slack-webhook"]
    )
    error_message = "The worker cannot forge entries, replace its config or image, or read other secrets."
  }
  assert {
    condition = (
      toset([for table in google_bigquery_table.table : "${table.table_id}.json"]) == fileset("../pipeline/tables/schemas", "*.json") &&
      alltrue([for table in google_bigquery_table.table : table.deletion_protection])
    )
    error_message = "Each schema file makes a protected table."
  }
  assert {
    condition = alltrue(flatten([
      for table in google_bigquery_table.table : [
        contains([for column in jsondecode(table.schema) : column.name if column.type == "TIMESTAMP"], table.time_partitioning[0].field),
        length(setsubtract(table.clustering, [for column in jsondecode(table.schema) : column.name if column.mode != "REPEATED"])) == 0,
      ]
    ]))
    error_message = "Tables are partitioned and clustered by columns that they have."
  }
  assert {
    condition = fileset("../pipeline/tables/views", "*.sql") == toset([
      for view in concat(values(google_bigquery_table.current), [google_bigquery_table.by_vm], values(google_bigquery_table.totals)) :
      "${view.table_id}.sql" if strcontains(view.view[0].query, "FROM `acme-hostwatch.hostwatch.") && !view.view[0].use_legacy_sql
    ])
    error_message = "Each SQL file makes a view of this dataset."
  }
  assert {
    condition = (
      google_cloud_scheduler_job.heartbeat.schedule == "* * * * *" &&
      google_cloud_scheduler_job.heartbeat.pubsub_target[0].topic_name == google_pubsub_subscription.job.topic &&
      base64decode(google_cloud_scheduler_job.heartbeat.pubsub_target[0].data) == "{\"hostwatch\":\"heartbeat\"}"
    )
    error_message = "A heartbeat reaches the job's subscription every minute."
  }
  assert {
    condition = [
      for policy in concat(google_monitoring_alert_policy.heartbeat, [google_monitoring_alert_policy.backlog], values(google_monitoring_alert_policy.silent_sink), values(google_monitoring_alert_policy.logged)) :
      policy.display_name if policy.notification_channels == tolist([google_monitoring_notification_channel.email["oncall@example.com"].name])
      ] == [
      "hostwatch: no heartbeat", "hostwatch: old backlog",
      "hostwatch: silent sink in projects/acme-batch", "hostwatch: silent sink in projects/acme-prod",
      "hostwatch: dead letters", "hostwatch: sink errors",
    ]
    error_message = "Every watchdog tells the contacts."
  }
  assert {
    condition = alltrue([
      for id in ["acme-prod", "acme-batch"] :
      contains(jsondecode(base64decode(google_cloud_scheduler_job.sink_heartbeat.http_target[0].body)).entries[*].logName, "projects/${id}/logs/hostwatch-heartbeat") &&
      endswith(google_logging_project_sink.sink["projects/${id}"].filter, ") OR log_id(\"hostwatch-heartbeat\")") &&
      google_project_iam_member.heartbeat[id].role == "roles/logging.logWriter" &&
      google_project_iam_member.heartbeat[id].member == "serviceAccount:${google_cloud_scheduler_job.sink_heartbeat.http_target[0].oauth_token[0].service_account_email}"
    ])
    error_message = "A heartbeat may be written in each watched project, and its sink carries it."
  }
  assert {
    condition     = tonumber(trimsuffix(google_monitoring_alert_policy.logged["sink_errors"].alert_strategy[0].auto_close, "s")) > 24 * 3600
    error_message = "A sink's error is logged once a day, and its alert must stay open until the next."
  }
  assert {
    condition     = strcontains(google_monitoring_alert_policy.backlog.documentation[0].content, "jobs update-options")
    error_message = "More workers must not cost a drain."
  }
  assert {
    condition = (
      google_logging_project_sink.sink["projects/acme-prod/errors"].destination == "logging.googleapis.com/projects/acme-hostwatch" &&
      google_logging_project_sink.sink["projects/acme-prod/errors"].filter == google_monitoring_alert_policy.logged["sink_errors"].conditions[0].condition_matched_log[0].filter &&
      endswith(google_logging_project_sink.sink["projects/acme-prod/errors"].filter, "name=\"${google_logging_project_sink.sink["projects/acme-prod"].name}\"")
    )
    error_message = "A sink's errors reach the project of the watchdog that looks for them."
  }
  assert {
    condition     = google_compute_subnetwork.workers[0].private_ip_google_access && length(google_compute_router_nat.nat) == 1
    error_message = "By default, workers reach both Google's APIs and Slack."
  }
  assert {
    condition = split(" ", output.build_flags) == tolist([
      "--project=acme-hostwatch",
      "--service-account=projects/acme-hostwatch/serviceAccounts/hostwatch-builder@acme-hostwatch.iam.gserviceaccount.com",
      "--gcs-source-staging-dir=gs://acme-hostwatch-hostwatch/source",
    ])
    error_message = "The build runs as the builder, and names no region, where a new project may have no quota."
  }
  assert {
    condition = output.job.parameters == {
      subscription = "projects/acme-hostwatch/subscriptions/hostwatch"
      dataset      = "acme-hostwatch.hostwatch"
      config       = "gs://acme-hostwatch-hostwatch/config/hostwatch.yaml"
      watch        = "acme-batch,acme-prod"
    }
    error_message = "The job is given what was made here."
  }
  assert {
    condition = alltrue([
      for parameter in jsondecode(file("template/metadata.json")).parameters :
      can(regex(one(parameter.regexes), output.job.parameters[parameter.name]))
      if parameter.name != "update_compatibility_version" # job/ adds it
    ])
    error_message = "The Flex Template's metadata must list just these parameters, and accept their values."
  }
}

run "a_folder_and_an_existing_subnetwork" {
  variables {
    watch_parent      = "folders/22"
    subnetwork        = "projects/acme-network/regions/us-east1/subnetworks/shared"
    watchdog_contacts = ["projects/acme-hostwatch/notificationChannels/4444"]
  }

  assert {
    condition     = length(google_logging_project_sink.sink) == 0 && output.job.parameters.watch == "acme-batch,acme-prod"
    error_message = "Below a watched folder, a project is listed but gets no second sink."
  }
  assert {
    condition = (
      google_logging_folder_sink.sink["folders/22"].include_children &&
      google_pubsub_topic_iam_member.entry_sink["folders/22"].member == "serviceAccount:service-folder-22@gcp-sa-logging.iam.gserviceaccount.com"
    )
    error_message = "The folder's sink carries its projects' entries, and may publish."
  }
  assert {
    condition = (
      google_organization_iam_custom_role.reader["22"].org_id == "333" &&
      google_folder_iam_member.reader["22"].folder == "folders/22" &&
      length(google_organization_iam_member.reader) == 0
    )
    error_message = "The role is defined in the organization, but granted only on the folder."
  }
  assert {
    condition = (
      jsondecode(base64decode(google_cloud_scheduler_job.sink_heartbeat.http_target[0].body)).entries[*].logName == ["folders/22/logs/hostwatch-heartbeat"] &&
      google_folder_iam_member.heartbeat["22"].folder == "folders/22" &&
      keys(google_monitoring_alert_policy.silent_sink) == ["folders/22"] && output.sinks == "folders/22"
    )
    error_message = "A folder's sink has a heartbeat and a watchdog, though no policy can match its errors."
  }
  assert {
    condition = (
      length(google_compute_network.workers) + length(google_compute_router_nat.nat) == 0 &&
      output.job.subnetwork == "https://www.googleapis.com/compute/v1/projects/acme-network/regions/us-east1/subnetworks/shared"
    )
    error_message = "An existing subnetwork is used as it is."
  }
  assert {
    condition     = google_monitoring_alert_policy.heartbeat[0].notification_channels == tolist(["projects/acme-hostwatch/notificationChannels/4444"])
    error_message = "An existing channel is used as it is."
  }
}

run "an_organization_without_nat" {
  variables {
    watch_parent   = "organizations/333"
    watch_projects = []
    nat            = false
  }

  assert {
    condition = (
      google_logging_organization_sink.sink["organizations/333"].include_children &&
      google_organization_iam_member.heartbeat["333"].role == "roles/logging.logWriter" &&
      google_organization_iam_member.reader["333"].role == google_organization_iam_custom_role.reader["333"].name
    )
    error_message = "An organization gets one sink and its grants."
  }
  assert {
    condition     = keys(output.job.parameters) == ["config", "dataset", "subscription"]
    error_message = "An empty watch parameter would fail the template's pattern."
  }
  assert {
    condition     = length(google_compute_subnetwork.workers) == 1 && length(google_compute_router_nat.nat) == 0
    error_message = "nat = false leaves only the NAT out."
  }
}

run "for_watch_with_existing_secrets" {
  variables {
    dataflow = false
    secrets  = ["new", "projects/acme-keys/secrets/slack", "projects/acme-keys/locations/us-east1/secrets/pager"]
  }

  assert {
    condition = 0 == (
      length(google_compute_network.workers) + length(google_compute_router_nat.nat) + length(google_project_iam_member.worker) +
      length(google_monitoring_alert_policy.heartbeat) + length(google_monitoring_alert_policy.silent_sink) +
      length(google_service_account.builder) + length(google_artifact_registry_repository.images) + length(google_storage_bucket.work)
    ) && keys(google_monitoring_alert_policy.logged) == ["sink_errors"] && output.job == null
    error_message = "Without Dataflow there is no network, builder, repository, work bucket, Dataflow role, or watchdog that reads the job's log."
  }
  assert {
    condition = (
      length(google_bigquery_table.table) == 8 && length(google_pubsub_topic_iam_member.entry_sink) == 2 &&
      google_monitoring_alert_policy.backlog.conditions[*].display_name == tolist(["Entries have waited in Pub/Sub for over 5 minutes"]) &&
      output.watch_flags == "--subscription=projects/acme-hostwatch/subscriptions/hostwatch --dataset=acme-hostwatch.hostwatch --config=gs://acme-hostwatch-hostwatch/config/hostwatch.yaml"
    )
    error_message = "watch gets the tables, sinks and subscription, and a watchdog that fires when it stops reading."
  }
  assert {
    condition = (
      keys(google_secret_manager_secret.secret) == ["new"] &&
      [for grant in google_secret_manager_secret_iam_member.existing : "${grant.project} ${grant.secret_id}"] == ["acme-keys slack"] &&
      [for grant in google_secret_manager_regional_secret_iam_member.existing : "${grant.location} ${grant.secret_id}"] == ["us-east1 pager"] &&
      output.secrets["projects/acme-keys/locations/us-east1/secrets/pager"] == "secret:projects/acme-keys/locations/us-east1/secrets/pager"
    )
    error_message = "An existing secret, global or regional, is granted and not created."
  }
}

run "its_own_project" {
  command = plan
  variables {
    watch_projects = ["acme-hostwatch"]
  }

  assert {
    condition     = keys(google_logging_project_sink.sink) == ["projects/acme-hostwatch"]
    error_message = "Errors that are already in the job's project need no sink."
  }
}

run "mistyped_values" {
  command = plan
  variables {
    project_id        = "Acme Hostwatch"
    region            = "us-east1-b"
    watch_parent      = "22"
    watchdog_contacts = ["#ops"]
    secrets           = ["projects/acme-hostwatch/secrets/slack/versions/1"]
  }
  expect_failures = [var.project_id, var.region, var.watch_parent, var.watchdog_contacts, var.secrets]
}

run "nothing_watched_nobody_told_and_another_region" {
  command = plan
  variables {
    watch_projects    = []
    watchdog_contacts = []
    subnetwork        = "projects/acme-network/regions/europe-west4/subnetworks/shared"
  }
  expect_failures = [var.watch_projects, var.watchdog_contacts, var.subnetwork]
}
