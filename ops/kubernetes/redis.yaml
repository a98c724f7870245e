apiVersion: v1
kind: Service
metadata: {name: wf-redis}
spec:
  selector: {app: wf-redis}
  ports: [{port: 6379}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: wf-redis}
spec:
  serviceName: wf-redis
  selector:
    matchLabels: {app: wf-redis}
  template:
    metadata:
      labels: {app: wf-redis}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsUser: 999, runAsGroup: 999, fsGroup: 999, fsGroupChangePolicy: OnRootMismatch}
      containers:
        - name: redis
          image: redis:8
          # Half of the memory: rewriting its file can double what it uses.
          args: [redis-server, /etc/wf/redis.conf, --requirepass, $(PASSWORD), --maxmemory, 2gb]
          env:
            - name: PASSWORD
              valueFrom: {secretKeyRef: {name: wf-password, key: password}}
          resources:
            requests: {cpu: 500m, memory: 4Gi}
            limits: {memory: 4Gi}
          readinessProbe:
            tcpSocket: {port: 6379}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: settings, mountPath: /etc/wf/redis.conf, subPath: redis.conf}
      volumes:
        - {name: settings, configMap: {name: wf-redis}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
