# An OpenTelemetry Collector (contrib) that keeps what it has accepted across restarts. Traces go
# to Jaeger, and all three signals to files. compose.fleet.yaml runs it.
extensions:
  file_storage:
    directory: /var/lib/otelcol/queue
    create_directory: true

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: 0.0.0.0:4317
      http:
        endpoint: 0.0.0.0:4318

# There is no batch processor: it would acknowledge records that are only in memory, and passlight
# sends batches already.
exporters:
  otlp_grpc/jaeger:
    endpoint: jaeger:4317
    tls:
      insecure: true
    sending_queue:
      storage: file_storage
      queue_size: 10000
    retry_on_failure:
      max_elapsed_time: 0s # Never give up.
  # A file for each signal, since Jaeger's upload takes spans alone.
  file/traces:
    path: /var/lib/otelcol/traces.jsonl
    append: true
  file/logs:
    path: /var/lib/otelcol/logs.jsonl
    append: true
  file/metrics:
    path: /var/lib/otelcol/metrics.jsonl
    append: true

service:
  extensions: [file_storage]
  pipelines:
    traces:
      receivers: [otlp]
      exporters: [otlp_grpc/jaeger, file/traces]
    logs:
      receivers: [otlp]
      exporters: [file/logs]
    metrics:
      receivers: [otlp]
      exporters: [file/metrics]
