# A web app with PostgreSQL and Redis, for the benchmark and the tests. images.sh builds its images.
name: stack

# Docker checks each second until a service is healthy, so that `up --wait` is not slowed by waiting for a check.
x-schedule: &schedule
  start_period: 10m
  start_interval: 1s
  interval: 30s

services:
  db:
    image: registry.ok.test/postgres
    environment:
      POSTGRES_PASSWORD: secret
    volumes:
      - data:/var/lib/postgresql/data
    healthcheck:
      <<: *schedule
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, postgres]

  cache:
    image: registry.ok.test/redis
    healthcheck:
      <<: *schedule
      test: [CMD, redis-cli, ping]

  web:
    image: registry.ok.test/web
    ports:
      - 8000:8000
    depends_on:
      db:
        condition: service_healthy
      cache:
        condition: service_healthy
    healthcheck:
      <<: *schedule
      test: [CMD, python3, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/')"]

volumes:
  data:
