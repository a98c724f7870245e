# kubectl apply -k ops. docs/deployment.md says what it needs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: wf
resources:
  - kubernetes/scheduler.yaml
  - kubernetes/worker.yaml
  - kubernetes/server.yaml
  # Needs KEDA and a Prometheus.
  - kubernetes/autoscaling.yaml
  # Leave these out if you have services of your own.
  - kubernetes/redis.yaml
  - kubernetes/rabbitmq.yaml
images:
  - {name: wf, newName: registry.example.com/wf, newTag: 0.1.0}
configMapGenerator:
  - {name: wf-redis, files: [redis.conf]}
  - {name: wf-rabbitmq, files: [rabbitmq.conf]}
