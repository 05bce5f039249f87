namespace: example
app: knowledge
account_id: "123456789012"
region: us-east-1
authority_id: example-knowledge-prod
tags: {team: platform}

principals:
  admins: [arn:aws:iam::123456789012:role/platform-admin]
  servers: [arn:aws:iam::123456789012:role/knowledge-server]
  operators: ["sso:OnCall"]
  auditors: [arn:aws:iam::123456789012:role/auditor]

buckets:
  default: {replicate_to: us-west-2}
  eu-locked:
    region: eu-west-1
    object_lock: {mode: governance, days: 365}

orgs:
  acme:
    projects: [wiki, support]
    retention: {logs: 90, exports: 30}
  globex:
    bucket: eu-locked
    projects: [research]
  probe-a: {projects: [probe]}
  probe-b: {projects: [probe]}

probe: [probe-a/probe, probe-b/probe]
audit: {data_events: true}
queues: [import, embed]
