# Its queues are only a cache of what Redis holds, so it keeps nothing.
apiVersion: v1
kind: Service
metadata: {name: wf-rabbitmq}
spec:
  selector: {app: wf-rabbitmq}
  ports: [{port: 5672}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: wf-rabbitmq}
spec:
  # Two at once would be two separate brokers.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: wf-rabbitmq}
  template:
    metadata:
      labels: {app: wf-rabbitmq}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsUser: 999, runAsGroup: 999}
      containers:
        - name: rabbitmq
          image: rabbitmq:4
          env:
            - {name: RABBITMQ_DEFAULT_USER, value: wf}
            - name: RABBITMQ_DEFAULT_PASS
              valueFrom: {secretKeyRef: {name: wf-password, key: password}}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 1Gi}
          readinessProbe:
            tcpSocket: {port: 5672}
          volumeMounts:
            - {name: settings, mountPath: /etc/rabbitmq/conf.d/20-wf.conf, subPath: rabbitmq.conf}
      volumes:
        - {name: settings, configMap: {name: wf-rabbitmq}}
