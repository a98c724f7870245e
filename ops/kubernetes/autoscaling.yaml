# As many workers as would give every waiting and running task a slot, by whichever kind needs most.
# The queues' depth would not do: a scheduler publishes only a little more than there are slots.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: wf-worker}
spec:
  scaleTargetRef: {name: wf-worker}
  minReplicaCount: 1
  maxReplicaCount: 20
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown: {stabilizationWindowSeconds: 300}
  triggers:
    - type: prometheus
      name: shell
      metadata:
        serverAddress: &prometheus http://prometheus.monitoring.svc:9090
        query: sum(wf_tasks_waiting{pool="default",kind="shell"} + wf_tasks_running)
        threshold: "16"
    - type: prometheus
      name: function
      metadata:
        serverAddress: *prometheus
        query: sum(wf_tasks_waiting{pool="default",kind="function"} + wf_tasks_running)
        threshold: "64"
    - type: prometheus
      name: prompt
      metadata:
        serverAddress: *prometheus
        query: sum(wf_tasks_waiting{pool="default",kind="prompt"} + wf_tasks_running)
        threshold: "64"
