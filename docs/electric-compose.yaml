# A stock Electric on a throwaway Postgres, for the contract tests.
# docs/electric.md says how to run them.
name: shapedrop-contract

services:
  postgres:
    image: postgres:18-alpine
    command: [postgres, -c, wal_level=logical]
    environment:
      POSTGRES_DB: contract
      POSTGRES_PASSWORD: contract
    ports: ["127.0.0.1:54321:5432"]
    tmpfs: [/var/lib/postgresql]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, postgres]
      interval: 1s
      retries: 60

  electric:
    image: electricsql/electric:${ELECTRIC_VERSION:-1.7.12}
    environment:
      DATABASE_URL: postgres://postgres:contract@postgres:5432/contract?sslmode=disable
      ELECTRIC_SECRET: contract
    ports: ["127.0.0.1:3000:3000"]
    depends_on:
      postgres:
        condition: service_healthy
    healthcheck:
      test: [CMD-SHELL, "curl -fsS http://localhost:3000/v1/health | grep -q active"]
      interval: 1s
      retries: 60
