# Jaeger 2 with its traces in OpenSearch. compose.fleet.yaml runs it.
extensions:
  jaeger_storage:
    backends:
      exports:
        opensearch:
          server_urls: [http://opensearch:9200]
          # How far back a trace can be opened by its id. The default is 72 hours.
          max_span_age: 2160h
          indices:
            index_prefix: passlight
  jaeger_query:
    storage:
      traces: exports
    http:
      endpoint: 0.0.0.0:16686

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: 0.0.0.0:4317

exporters:
  jaeger_storage_exporter:
    trace_storage: exports

service:
  extensions: [jaeger_storage, jaeger_query]
  pipelines:
    traces:
      receivers: [otlp]
      exporters: [jaeger_storage_exporter]
