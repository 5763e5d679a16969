# An OpenTelemetry Collector that takes jitsym's profiles, and passes them to Pyroscope:
#   otelcol-contrib --feature-gates=service.profilesSupport --config collector.yaml
receivers:
  otlp:
    protocols:
      http:
        # For the agents of other hosts, give an address that they can reach.
        endpoint: ${env:LISTEN:-127.0.0.1:4318}

exporters:
  # Pyroscope 2.2 does not read labels in the form that Collector 0.165 passes them on. With those
  # two releases, have the agents push to Pyroscope directly.
  otlp_http/pyroscope:
    endpoint: ${env:PYROSCOPE:-http://127.0.0.1:4040}
  # Parca takes only gRPC. To use it, list this among the pipeline's exporters.
  otlp_grpc/parca:
    endpoint: ${env:PARCA:-127.0.0.1:7070}
    tls:
      insecure: true

service:
  telemetry:
    metrics:
      level: none
  pipelines:
    profiles:
      receivers: [otlp]
      exporters: [otlp_http/pyroscope]
