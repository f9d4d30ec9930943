variable "job" {
  description = "The output of the same name of the folder above."
  type = object({
    name            = string
    project_id      = string
    region          = string
    service_account = string
    subnetwork      = string
    image           = string
    config_bucket   = string
    work_bucket     = string
    parameters      = map(string)
  })
}

variable "tag" {
  description = "The image to run. Changing it updates the job, which keeps its open incidents."
  type        = string

  validation {
    condition     = can(regex("^[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}$", var.tag))
    error_message = "Give only the tag, the part of the image's name after the colon."
  }
}

variable "machine_type" {
  description = "The workers' machine type."
  type        = string
  default     = "e2-standard-2"
  nullable    = false

  validation {
    condition     = can(regex("^[a-z][a-z0-9]*(-[a-z0-9]+)+$", var.machine_type))
    error_message = "Give a machine type, such as e2-standard-2."
  }
}

variable "max_workers" {
  description = "The most workers that autoscaling may use. It applies to a new job; for a running one, use gcloud dataflow jobs update-options."
  type        = number
  default     = 3
  nullable    = false

  validation {
    condition     = contains(range(1, 101), var.max_workers)
    error_message = "Give a whole number from 1 to 100."
  }
}

variable "transform_name_mapping" {
  description = "For one update: the new name of each step that was renamed, by its old name."
  type        = map(string)
  default     = null
}

variable "update_compatibility_version" {
  description = "For an update to a newer Beam: the version that the job was first launched with, such as 2.78.0."
  type        = string
  default     = null

  validation {
    condition     = var.update_compatibility_version == null || can(regex("^[0-9]+([.][0-9]+){2}$", var.update_compatibility_version))
    error_message = "Give a version of Beam, such as 2.78.0."
  }
}
