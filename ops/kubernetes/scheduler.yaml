apiVersion: apps/v1
kind: Deployment
metadata: {name: wf-scheduler}
spec:
  replicas: 2
  selector:
    matchLabels: {app: wf-scheduler}
  template:
    metadata:
      labels: {app: wf-scheduler}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: wf-scheduler}
      containers:
        - name: scheduler
          image: wf
          args: [scheduler]
          envFrom: [{secretRef: {name: wf}}]
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 2Gi}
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
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: wf-scheduler}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: wf-scheduler}
