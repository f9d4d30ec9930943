# A dead job cannot say that it is dead, so these live in Cloud Monitoring and share nothing with it.

locals {
  emails = toset([for contact in var.watchdog_contacts : contact if strcontains(contact, "@")])
  channels = concat(
    [for channel in google_monitoring_notification_channel.email : channel.name],
    sort(setsubtract(var.watchdog_contacts, local.emails)),
  )

  worker_log = "resource.type=\"dataflow_step\" AND log_id(\"dataflow.googleapis.com/worker\")"
  jobs_page  = "https://console.cloud.google.com/dataflow/jobs?project=${var.project_id}"

  # Monitoring's PromQL name for the log-based metric below.
  heartbeats = var.dataflow ? "logging_googleapis_com:user_${google_logging_metric.heartbeats[0].name}{monitored_resource=\"dataflow_job\"}" : null

  silent_sink_advice = <<-EOT
    `terraform apply` restores the sink `${local.sink_name}` and its grants.

    If the plan is empty, see whether the Cloud Scheduler job `${google_cloud_scheduler_job.sink_heartbeat.name}` fails, or an intercepting sink higher up takes the entries.
    Then fill the gap with `hostwatch backfill --project PROJECT --since 1d --dataset ${local.dataset}`.
  EOT

  log_watchdogs = {
    dead_letters = {
      title       = "hostwatch: dead letters"
      close_after = "7200s"
      severity    = "WARNING"
      filter      = "${local.worker_log} AND jsonPayload.message=~\"^hostwatch dead letter\""
      advice      = <<-EOT
        The job could not use an entry, load its config, deliver an alert or write a row. See which:

            SELECT * FROM `${local.dataset}.dead_letters` ORDER BY created_at DESC LIMIT 20

        Step `deliver` means that an alert has not reached someone. If the table has nothing new, the config is
        broken or BigQuery is refusing rows: read the worker log at ${local.jobs_page}
      EOT
    }
    # Monitoring matches no entry that arose in a folder or organization. There, the silent sink watchdog fires.
    sink_errors = {
      title       = "hostwatch: sink errors"
      close_after = "90000s" # Logging repeats an error only once a day.
      severity    = "CRITICAL"
      filter      = local.sink_error_filter
      advice      = <<-EOT
        Cloud Logging cannot publish to ${google_pubsub_topic.entries.id}, so host events are being lost.
        The log entry's `error_code` says why. `terraform apply` restores the topic and its grants.
        Then fill the gap with `hostwatch backfill --project PROJECT --since 1d --dataset ${local.dataset}`.
      EOT
    }
  }
}

resource "google_monitoring_notification_channel" "email" {
  for_each     = local.emails
  project      = local.project
  display_name = "hostwatch: ${each.key}"
  type         = "email"
  labels       = { email_address = each.key }
}

resource "google_logging_metric" "heartbeats" {
  count   = var.dataflow ? 1 : 0
  project = local.project
  name    = "hostwatch_heartbeats"
  filter  = "${local.worker_log} AND jsonPayload.message=~\"^hostwatch heartbeat\""

  metric_descriptor {
    metric_kind = "DELTA"
    value_type  = "INT64"
  }
}

resource "google_monitoring_alert_policy" "heartbeat" {
  count                 = var.dataflow ? 1 : 0
  project               = local.project
  display_name          = "hostwatch: no heartbeat"
  severity              = "CRITICAL"
  combiner              = "OR"
  notification_channels = local.channels

  # A metric-absence condition stays silent about a job that never started. This also fires on no
  # series at all, and on a series of zeros. A log-based metric can be 10 minutes late, hence 15.
  conditions {
    display_name = "No heartbeat reached the job for 15 minutes"
    condition_prometheus_query_language {
      query               = "absent(sum(increase(${local.heartbeats}[15m])) > 0)"
      duration            = "0s"
      evaluation_interval = "60s"
      # Monitoring takes some minutes to learn of a new metric.
      disable_metric_validation = true
    }
  }

  documentation {
    mime_type = "text/markdown"
    content   = <<-EOT
      Nobody is being told about host events. They wait in Pub/Sub for 7 days.

      Look at the job: ${local.jobs_page}. If it has ended, start it with `terraform -chdir=terraform/job apply`.
      If it runs, read its worker log, and see whether the Cloud Scheduler job `${google_cloud_scheduler_job.heartbeat.name}` is paused.
    EOT
  }
}

resource "google_logging_metric" "sink_heartbeats" {
  count   = var.dataflow ? 1 : 0
  project = local.project
  name    = "hostwatch_sink_heartbeats"
  filter  = "${local.worker_log} AND jsonPayload.message=~\"^hostwatch sink heartbeat: \""

  label_extractors = { sink = "REGEXP_EXTRACT(jsonPayload.message, \"^hostwatch sink heartbeat: (.+)\")" }

  metric_descriptor {
    metric_kind = "DELTA"
    value_type  = "INT64"
    labels {
      key = "sink"
    }
  }
}

resource "google_monitoring_alert_policy" "silent_sink" {
  for_each              = toset(var.dataflow ? local.scopes : [])
  project               = local.project
  display_name          = "hostwatch: silent sink in ${each.key}"
  severity              = "CRITICAL"
  combiner              = "OR"
  notification_channels = local.channels

  # The second half keeps this quiet while the job itself is down, so that one fault sends one alert.
  conditions {
    display_name = "The job runs, but nothing came through this sink for 15 minutes"
    condition_prometheus_query_language {
      query = join(" and on() ", [
        "absent(sum(increase(logging_googleapis_com:user_${google_logging_metric.sink_heartbeats[0].name}{monitored_resource=\"dataflow_job\",sink=\"${each.key}\"}[15m])) > 0)",
        "(sum(increase(${local.heartbeats}[12m])) > 0)",
      ])
      # A new job may log one kind of heartbeat a minute before the other.
      duration                  = "180s"
      evaluation_interval       = "60s"
      disable_metric_validation = true
    }
  }

  documentation {
    mime_type = "text/markdown"
    content   = "Host events in ${each.key} are probably being lost. ${local.silent_sink_advice}"
  }
}

# `hostwatch watch` has no worker log, so this counts the topic's messages instead. In 30 minutes the direct
# heartbeat makes 30, and each sink's makes 30 more. It cannot tell which of several sinks is silent.
resource "google_monitoring_alert_policy" "all_sinks_silent" {
  count                 = var.dataflow ? 0 : 1
  project               = local.project
  display_name          = "hostwatch: all sinks silent"
  severity              = "CRITICAL"
  combiner              = "OR"
  notification_channels = local.channels

  conditions {
    display_name = "No sink has published its heartbeat for 20 minutes or more"
    condition_prometheus_query_language {
      query               = "absent(sum(increase(pubsub_googleapis_com:topic_message_sizes_count{monitored_resource=\"pubsub_topic\",topic_id=\"${google_pubsub_topic.entries.name}\"}[30m])) > 40)"
      duration            = "0s"
      evaluation_interval = "60s"
    }
  }

  documentation {
    mime_type = "text/markdown"
    content   = "Host events are probably being lost. ${local.silent_sink_advice}"
  }
}

resource "google_monitoring_alert_policy" "backlog" {
  project               = local.project
  display_name          = "hostwatch: old backlog"
  severity              = "CRITICAL"
  combiner              = "OR"
  notification_channels = local.channels

  # Dataflow acknowledges a message after the first stage, so a stall further on shows only in its own lag.
  dynamic "conditions" {
    for_each = merge({
      "Entries have waited in Pub/Sub for over 5 minutes" = [
        "metric.type=\"pubsub.googleapis.com/subscription/oldest_unacked_message_age\"",
        "resource.type=\"pubsub_subscription\"",
        "resource.labels.subscription_id=\"${google_pubsub_subscription.job.name}\"",
      ]
      }, !var.dataflow ? {} : {
      "Entries have waited inside the job for over 5 minutes" = [
        "metric.type=\"dataflow.googleapis.com/job/system_lag\"",
        "resource.type=\"dataflow_job\"",
        "resource.labels.job_name=\"${local.job.name}\"",
      ]
      # Deadlines fire by the watermark, which is the least over all keys, so one hot key holds back every zone's.
      "Deadlines are over 5 minutes behind" = [
        "metric.type=\"dataflow.googleapis.com/job/data_watermark_age\"",
        "resource.type=\"dataflow_job\"",
        "resource.labels.job_name=\"${local.job.name}\"",
      ]
    })
    content {
      display_name = conditions.key
      condition_threshold {
        filter          = join(" AND ", conditions.value)
        comparison      = "COMPARISON_GT"
        threshold_value = 300
        duration        = "300s"
        aggregations {
          alignment_period   = "60s"
          per_series_aligner = "ALIGN_MAX"
        }
      }
    }
  }

  documentation {
    mime_type = "text/markdown"
    content   = !var.dataflow ? "Alerts are late, or not being sent. See that `hostwatch watch` runs, and read its log." : <<-EOT
      Alerts are late. Look at the job: ${local.jobs_page}.

      An exception that repeats in the worker log holds up its step: deploy a fix or the previous tag, as an update.
      If the backlog is shrinking, wait. If not, and the workers are busy, allow more of them:
      `gcloud dataflow jobs update-options JOB_ID --project=${var.project_id} --region=${var.region} --max-num-workers=10`
    EOT
  }
}

resource "google_monitoring_alert_policy" "logged" {
  for_each              = { for name, watchdog in local.log_watchdogs : name => watchdog if var.dataflow || name == "sink_errors" }
  project               = local.project
  display_name          = each.value.title
  severity              = each.value.severity
  combiner              = "OR"
  notification_channels = local.channels

  conditions {
    display_name = each.value.title
    condition_matched_log {
      filter = each.value.filter
    }
  }

  # Such a policy falls silent after 20 notifications in a day.
  alert_strategy {
    auto_close = each.value.close_after
    notification_rate_limit {
      period = "7200s"
    }
  }

  documentation {
    mime_type = "text/markdown"
    content   = each.value.advice
  }
}
