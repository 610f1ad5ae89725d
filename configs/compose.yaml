# Jaeger alone, with traces in memory. Its UI is at http://localhost:16686.
#
#   docker compose -f configs/compose.yaml up -d
#   export OTEL_EXPORTER_OTLP_ENDPOINT=http://localhost:4318
services:
  jaeger:
    image: jaegertracing/jaeger:2.20.0
    ports:
      - 127.0.0.1:16686:16686
      - 127.0.0.1:4317:4317
      - 127.0.0.1:4318:4318
