# The environment of `make bench JOBS=gateway` and `JOBS=noisy-neighbour`.
namespace: example
account_id: "123456789012"
region: us-east-1
authority_id: bench
principals:
  admins: [arn:aws:iam::123456789012:role/platform-admin]
  servers: [arn:aws:iam::123456789012:role/knowledge-server]
orgs:
  bench:
    projects: [notes]
    limits: {notes: 1000000000, database_gb: 1000, requests_per_minute: 1000000000}
  noisy: # The default quotas. Without a rate limit, its load is sustained.
    projects: [notes]
    limits: {requests_per_minute: 1000000000}
database:
  subnet_ids: [subnet-0a1b2c3d, subnet-4e5f6a7b]
  schemas:
    knowledge: {migrations: knowledge-migrations.json, unbound_notes: allow}
