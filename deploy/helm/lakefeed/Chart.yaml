apiVersion: v2
name: lakefeed
description: Keeps Delta Lake tables equal to the databases that Debezium captures.
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0" # for a CronJob's timeZone
