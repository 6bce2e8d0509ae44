apiVersion: v2
name: vatn
description: A vatn server and its workers, on a PostgreSQL catalog and an object store that you provide
type: application
version: 0.1.0
appVersion: 0.1.0
