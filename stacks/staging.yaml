namespace: example
app: knowledge
account_id: "123456789012"
region: us-east-1
authority_id: example-knowledge-staging

principals:
  admins: [arn:aws:iam::123456789012:role/platform-admin]
  servers: [arn:aws:iam::123456789012:role/knowledge-server]
  operators: ["sso:OnCall"]

buckets:
  default:
    retention: {logs: 30, runs: 30}

orgs:
  acme:
    projects:
      wiki: {service_accounts: [indexer]}
      support: {retention: {logs: 90}}

audit: {mode: governance}

database:
  subnet_ids: [subnet-0a1b2c3d, subnet-4e5f6a7b]
  multi_az: false
  schemas:
    knowledge: {migrations: knowledge-migrations.json}   # a small stand-in: export the real ones
    agenthub: {seed: true}
