locals {
  dataset = "${var.project_id}.${google_bigquery_dataset.hostwatch.dataset_id}"
  schemas = "${path.module}/../pipeline/tables/schemas"

  # Partitioned by a column, since a backfill streams rows that are up to 400 days old.
  tables = {
    events          = { partition = "event_time", cluster = ["project_id", "zone", "instance_name"] }
    incidents       = { partition = "started_at", cluster = ["project_id", "zone", "instance_name"] }
    zone_windows    = { partition = "window_start", cluster = ["zone"] }
    alerts          = { partition = "created_at", cluster = ["alert_id"] }
    dead_letters    = { partition = "created_at", cluster = ["step"] }
    group_health    = { partition = "updated_at", cluster = ["group_id"] }
    provider_events = { partition = "updated_at", cluster = ["event_id"] }
    coverage        = { partition = "covered_to", cluster = ["source"] }
  }

  # The commands run the same files, put together in the same way by pipeline/tables/views/__init__.py.
  views  = "${path.module}/../pipeline/tables/views"
  stored = { for table in keys(local.tables) : table => "`${local.dataset}.${table}`" }
  with_vm_columns = {
    for table in ["events", "incidents"] :
    table => "(\n${templatefile("${local.views}/upgrade/vm_columns.sql", { source = local.stored[table] })})"
  }
  upgraded = merge(local.stored, {
    incidents = local.with_vm_columns.incidents
    events    = "(\n${templatefile("${local.views}/upgrade/events.sql", { source = local.with_vm_columns.events })})"
    alerts    = "(\n${templatefile("${local.views}/upgrade/alerts.sql", { source = local.stored.alerts })})"
  })
  view_sql = {
    for file in fileset(local.views, "*.sql") :
    trimsuffix(file, ".sql") => templatefile("${local.views}/${file}", {
      dataset = local.dataset
      events  = local.stored.events
      source  = lookup(local.upgraded, trimprefix(trimsuffix(file, ".sql"), "current_"), "")
    })
  }
}

resource "google_bigquery_dataset" "hostwatch" {
  project     = local.project
  dataset_id  = "hostwatch"
  location    = var.region
  description = "Compute Engine host events. Tables hold repeats and old revisions: query the views."
}

resource "google_bigquery_table" "table" {
  for_each            = local.tables
  project             = local.project
  dataset_id          = google_bigquery_dataset.hostwatch.dataset_id
  table_id            = each.key
  schema              = file("${local.schemas}/${each.key}.json")
  clustering          = each.value.cluster
  deletion_protection = true

  time_partitioning {
    type  = "DAY"
    field = each.value.partition
  }
}

# BigQuery refuses a view whose sources are not there yet, so the views come in three layers.

resource "google_bigquery_table" "current" {
  for_each            = toset([for view in keys(local.view_sql) : view if startswith(view, "current_")])
  project             = local.project
  dataset_id          = google_bigquery_dataset.hostwatch.dataset_id
  table_id            = each.key
  deletion_protection = false
  depends_on          = [google_bigquery_table.table]

  # BigQuery lists a view's columns as they were when it was saved, so a new schema must change the view's text.
  view {
    query          = "${local.view_sql[each.key]}-- Schema ${filemd5("${local.schemas}/${trimprefix(each.key, "current_")}.json")}\n"
    use_legacy_sql = false
  }
}

resource "google_bigquery_table" "by_vm" {
  project             = local.project
  dataset_id          = google_bigquery_dataset.hostwatch.dataset_id
  table_id            = "interruptions_by_vm"
  deletion_protection = false
  depends_on          = [google_bigquery_table.current]

  view {
    query          = local.view_sql["interruptions_by_vm"]
    use_legacy_sql = false
  }
}

resource "google_bigquery_table" "totals" {
  for_each            = toset(["interruptions_by_group", "interruptions_by_zone"])
  project             = local.project
  dataset_id          = google_bigquery_dataset.hostwatch.dataset_id
  table_id            = each.key
  deletion_protection = false
  depends_on          = [google_bigquery_table.by_vm]

  view {
    query          = local.view_sql[each.key]
    use_legacy_sql = false
  }
}
