# It listens on the pod's loopback, which `kubectl port-forward` reaches. docs/deployment.md says how to open it further.
apiVersion: apps/v1
kind: Deployment
metadata: {name: wf-server}
spec:
  replicas: 1
  selector:
    matchLabels: {app: wf-server}
  template:
    metadata:
      labels: {app: wf-server}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
        - name: server
          image: wf
          args: [server, --listen, "127.0.0.1:8400"]
          envFrom: [{secretRef: {name: wf}}, {secretRef: {name: wf-tokens, optional: true}}]
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 2Gi}
          readinessProbe:
            exec:
              command: [python3, -c, "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8400/readyz')"]
            timeoutSeconds: 5
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
