apiVersion: v2
name: hostwatch
description: One alert per Compute Engine host incident
type: application
version: 0.1.0
appVersion: "0.1.0"
