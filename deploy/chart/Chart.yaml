apiVersion: v2
name: ramet
description: A fleet of sandbox servers, one on each host
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
