apiVersion: apps/v1
kind: {{ .Values.kind }}
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "ramet.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "ramet.labels" . | nindent 6 }}
  {{- if and (eq .Values.kind "Deployment") (not .Values.autoscaling.enabled) }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  # One at a time, and never two on a host's directory.
  {{ ternary "strategy" "updateStrategy" (eq .Values.kind "Deployment") }}:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  minReadySeconds: 10
  template:
    metadata:
      labels: {{- include "ramet.labels" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      automountServiceAccountToken: false
      # A service named ramet would set variables that the server reads.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ int .Values.drainSeconds }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/name: ramet}
      containers:
        - name: ramet
          image: {{ quote .Values.image }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          args:
            - serve
            - --json
            - --node-name=$(HOST_NAME)
            - --node-listen=:7071
            - --node-address=[$(POD_IP)]:7071
            - {{ printf "--bucket=%s" .Values.bucket | quote }}
            - --node-price={{ toJson .Values.nodePrice }}
            {{- include "ramet.flags" . | indent 12 }}
          env:
            - {name: HOST_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          envFrom:
            - secretRef: {name: {{ quote .Values.secret }}}
          ports:
            - {name: http, containerPort: 7070}
            - {name: nodes, containerPort: 7071}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          # A restart ends whatever it cannot save, so this is patient, and does not depend on the database.
          livenessProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 20
            timeoutSeconds: 15
            failureThreshold: 9
          resources: {{ toJson .Values.resources }}
          securityContext:
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            # The default profile forbids every mount, and so the container's own cgroup.
            appArmorProfile: {type: Unconfined}
            capabilities:
              drop: [ALL]
              add:
                - SYS_ADMIN # namespaces, and the cgroup's mount
                - SYS_CHROOT # jails
                - SETUID # a user for each sandbox
                - SETGID
                - KILL # processes of those users
                - CHOWN # files of volumes, which have the sandboxes' owners
                - DAC_OVERRIDE
                - FOWNER
                - MKNOD # devices in jails, and in templates that are built here
          volumeMounts:
            - {name: data, mountPath: /var/lib/ramet}
            - {name: temporary, mountPath: /tmp}
      volumes:
        - name: data
          hostPath: {path: {{ quote .Values.dataDir }}, type: DirectoryOrCreate}
        - name: temporary
          emptyDir: {}
{{- if eq .Values.kind "Deployment" }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "ramet.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "ramet.labels" . | nindent 6 }}
  maxUnavailable: 1
{{- end }}
