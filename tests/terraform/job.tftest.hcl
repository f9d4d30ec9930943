# Runs in conftest.py's copy of terraform/, where terraform_data stands in for the Dataflow job.

mock_provider "google" {
  source = "./tests/mocks"
}

run "platform" {}

run "job" {
  module {
    source = "./job"
  }
  variables {
    job = run.platform.job
    tag = "v7"

    transform_name_mapping       = { "Old step" = "New step" }
    update_compatibility_version = "2.78.0"
  }
  assert {
    condition = alltrue([
      for image in [terraform_data.hostwatch.input.sdk_container_image, jsondecode(google_storage_bucket_object.template.content).image] :
      image == "us-east1-docker.pkg.dev/acme-hostwatch/hostwatch/hostwatch:v7"
    ])
    error_message = "The launcher and the workers run one image."
  }
  assert {
    condition     = terraform_data.hostwatch.input.container_spec_gcs_path == "gs://acme-hostwatch-hostwatch/flex-templates/v7.json"
    error_message = "A new tag must change the path."
  }
  assert {
    condition     = toset(keys(terraform_data.hostwatch.input.parameters)) == toset(jsondecode(google_storage_bucket_object.template.content).metadata.parameters[*].name)
    error_message = "The job's parameters are the template's."
  }
  assert {
    condition     = terraform_data.hostwatch.input.transform_name_mapping["Old step"] == "New step" && terraform_data.hostwatch.input.parameters.update_compatibility_version == "2.78.0"
    error_message = "An update can rename steps, and move to a newer Beam."
  }
  assert {
    condition     = terraform_data.hostwatch.input.service_account_email == "hostwatch-worker@acme-hostwatch.iam.gserviceaccount.com"
    error_message = "The job runs as the worker account."
  }
  assert {
    condition     = terraform_data.hostwatch.input.on_delete == "drain" && terraform_data.hostwatch.input.ip_configuration == "WORKER_IP_PRIVATE"
    error_message = "The job has no public address, and is drained, never cancelled."
  }
}

run "mistyped_values" {
  command = plan
  module {
    source = "./job"
  }
  variables {
    job          = run.platform.job
    tag          = "hostwatch:v7"
    machine_type = "E2 standard"
    max_workers  = 0
  }
  expect_failures = [var.tag, var.machine_type, var.max_workers]
}
