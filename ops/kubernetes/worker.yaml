apiVersion: apps/v1
kind: Deployment
metadata: {name: wf-worker}
spec:
  # `replicas` is left to autoscaling.yaml.
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  selector:
    matchLabels: {app: wf-worker}
  template:
    metadata:
      labels: {app: wf-worker}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The time that running tasks get to finish. Those that are killed then run again elsewhere.
      terminationGracePeriodSeconds: 3600
      containers:
        - name: worker
          image: wf
          # The thresholds in autoscaling.yaml are these numbers.
          args: [worker, --pool, default, --slots, "shell=16,function=64,prompt=64"]
          envFrom:
            - secretRef: {name: wf}
            - secretRef: {name: wf-keys, optional: true}
          resources:
            requests: {cpu: "1", memory: 1Gi, ephemeral-storage: 4Gi}
            limits: {memory: 4Gi}
          ports: [{name: metrics, containerPort: 9464}]
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 12
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
