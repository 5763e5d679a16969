# One agent on each node. Set the image and the endpoint. The namespace must allow privileged pods.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: jitsym
  labels:
    app.kubernetes.io/name: jitsym
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: jitsym
  template:
    metadata:
      labels:
        app.kubernetes.io/name: jitsym
    spec:
      # jitsym sees the processes of its own pid namespace, and reaches their files through /proc.
      hostPID: true
      automountServiceAccountToken: false
      nodeSelector:
        kubernetes.io/os: linux
        kubernetes.io/arch: amd64
      tolerations:
        - operator: Exists
      containers:
        - name: jitsym
          # Build it from the Containerfile, and push it to your own registry.
          image: registry.example/jitsym:0.1.0
          args: [agent, --metrics, "0.0.0.0:9464", --max-memory, "1024"]
          env:
            - name: OTEL_EXPORTER_OTLP_ENDPOINT
              # Or a Collector, on port 4318.
              value: http://pyroscope:4040
            - name: NODE
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            # The host name that a pod sees is its own.
            - name: OTEL_RESOURCE_ATTRIBUTES
              value: host.name=$(NODE),k8s.node.name=$(NODE)
          ports:
            - name: metrics
              containerPort: 9464
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
            initialDelaySeconds: 30
            periodSeconds: 30
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 50m
              memory: 256Mi
            limits:
              memory: 2Gi
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
          volumeMounts:
            - name: certificates
              mountPath: /etc/ssl/certs
              readOnly: true
      volumes:
        - name: certificates
          hostPath:
            path: /etc/ssl/certs
