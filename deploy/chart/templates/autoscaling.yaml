{{- with .Values.autoscaling }}
{{- if .enabled }}
{{- if ne $.Values.kind "Deployment" }}
{{- fail "autoscaling.enabled needs kind: Deployment" }}
{{- else if lt (int .maxReplicas) (int .minReplicas) }}
{{- fail "autoscaling.maxReplicas is less than minReplicas" }}
{{- end }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ $.Release.Name }}
  labels: {{- include "ramet.labels" $ | nindent 4 }}
spec:
  scaleTargetRef: {name: {{ $.Release.Name }}}
  minReplicaCount: {{ .minReplicas }}
  maxReplicaCount: {{ .maxReplicas }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        # Each pod that goes must move its sandboxes first.
        scaleDown:
          stabilizationWindowSeconds: 900
          policies: [{type: Pods, value: 1, periodSeconds: 600}]
  triggers:
    - type: prometheus
      metadata:
        serverAddress: {{ required "autoscaling.prometheus must be a URL" .prometheus | quote }}
        query: 'sum(ramet_node_demand{namespace="{{ $.Release.Namespace }}",pod=~"{{ $.Release.Name }}-[a-z0-9]+-[a-z0-9]+"})'
        threshold: {{ quote .target }}
{{- end }}
{{- end }}
