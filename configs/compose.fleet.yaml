# For a fleet of export jobs: a Collector with a persistent queue, then Jaeger on OpenSearch.
#
#   docker compose -f configs/compose.fleet.yaml up -d
#
# Nothing here has authentication, so the ports are on loopback. Set LISTEN to an address on a
# trusted network, or put a proxy with TLS in front.
services:
  collector:
    image: otel/opentelemetry-collector-contrib:0.144.0
    command: [--config, /etc/collector.yaml]
    restart: unless-stopped
    user: "0" # A new volume belongs to root.
    volumes:
      - ./collector.yaml:/etc/collector.yaml:ro
      - collector:/var/lib/otelcol
    ports:
      - ${LISTEN:-127.0.0.1}:4317:4317
      - ${LISTEN:-127.0.0.1}:4318:4318

  jaeger:
    image: jaegertracing/jaeger:2.20.0
    command: [--config, /etc/jaeger.yaml]
    restart: unless-stopped
    volumes:
      - ./jaeger-opensearch.yaml:/etc/jaeger.yaml:ro
    ports:
      - ${LISTEN:-127.0.0.1}:16686:16686
    depends_on:
      opensearch:
        condition: service_healthy

  opensearch:
    image: opensearchproject/opensearch:2.19.0
    restart: unless-stopped
    environment:
      discovery.type: single-node
      DISABLE_INSTALL_DEMO_CONFIG: "true"
      DISABLE_SECURITY_PLUGIN: "true"
      OPENSEARCH_JAVA_OPTS: -Xms1g -Xmx1g
    volumes:
      - opensearch:/usr/share/opensearch/data
    healthcheck:
      test: [CMD, curl, -fs, "http://localhost:9200/_cluster/health"]
      interval: 5s
      retries: 30

volumes:
  collector:
  opensearch:
