apiVersion: v2
name: remit
description: An execution broker for AI agents, as replicas with PostgreSQL and sandboxes as pods
version: 0.1.0
kubeVersion: ">=1.30.0-0"
home: https://github.com/remit-exec/remit
