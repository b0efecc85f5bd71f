{{- define "ramet.labels" -}}
app.kubernetes.io/name: ramet
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{/* The settings, as arguments. Helm reads every number as a float, and would write a large one with an exponent. */}}
{{- define "ramet.flags" -}}
{{- range $name, $given := .Values.settings }}
{{- if has $name (list "data" "listen" "database" "bucket" "node-name" "node-listen" "node-address" "node-price" "save-on-stop" "cgroup-parent" "tls-cert" "tls-key") }}
{{- fail (printf "settings.%s: the chart sets this, or leaves it to the Secret or an ingress" $name) }}
{{- end }}
{{- range $value := ternary $given (list $given) (kindIs "slice" $given) }}
- {{ printf "--%s=%s" $name (ternary (toString $value) (toJson $value) (kindIs "string" $value)) | replace "$" "$$" | quote }}
{{- end }}
{{- end }}
{{- end }}
