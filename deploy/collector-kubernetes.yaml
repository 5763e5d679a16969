# Adds the names of pods, namespaces and deployments. Give it as a second --config, after collector.yaml.
# The Collector's service account must be allowed to list and watch pods, namespaces and replica sets.
processors:
  k8s_attributes:
    # The connection comes from the agent's pod, and not from the pod that was profiled.
    pod_association:
      - sources:
          - from: resource_attribute
            name: k8s.pod.uid
    extract:
      metadata: [k8s.namespace.name, k8s.deployment.name, k8s.pod.name, k8s.container.name]

service:
  pipelines:
    profiles:
      processors: [k8s_attributes]
