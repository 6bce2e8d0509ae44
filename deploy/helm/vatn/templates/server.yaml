{{- $it := list . "server" }}
{{- $tls := .Values.server.tlsSecret }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "vatn.metadata" $it | nindent 2 }}
spec:
  # A worker serves one server, so a second one would have none.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "vatn.selector" $it | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "vatn.selector" $it | nindent 8 }}
    spec:
      {{- include "vatn.pod" $it | nindent 6 }}
      automountServiceAccountToken: {{ .Values.autoscaling.enabled }}
      terminationGracePeriodSeconds: 40
      containers:
        - {{- include "vatn.container" $it | nindent 10 }}
          args:
            - serve
            - --listen=0.0.0.0:8181
            - --pg-listen=0.0.0.0:5433
            - --flight-listen=0.0.0.0:32010
            - --cluster-listen=0.0.0.0:7070
            - --log-format=json
            {{- if $tls }}
            - --tls-cert=/etc/vatn/tls/tls.crt
            - --tls-key=/etc/vatn/tls/tls.key
            {{- end }}
            {{- with .Values.autoscaling }}
            {{- if .enabled }}
            - --autoscale=statefulset/{{ $.Release.Name }}-worker
            - --min-workers={{ .minWorkers }}
            - --max-workers={{ .maxWorkers }}
            - {{ print "--cooldown=" .cooldown | quote }}
            {{- end }}
            {{- end }}
            {{- range .Values.server.flags }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: VATN_WAREHOUSE
              value: {{ required "set warehouse, such as s3://bucket/lake" .Values.warehouse | quote }}
            # Without the key, the pod does not start, and so cannot keep a catalog on a disk that goes with it.
            {{- range list "VATN_CATALOG_URL" "VATN_SECRET_KEY" }}
            - name: {{ . }}
              valueFrom:
                secretKeyRef: {name: {{ $.Values.server.secret | quote }}, key: {{ . }}}
            {{- end }}
          ports:
            - {name: http, containerPort: 8181}
            - {name: postgres, containerPort: 5433}
            - {name: flight, containerPort: 32010}
            - {name: cluster, containerPort: 7070}
          {{- range $probe, $failures := dict "startupProbe" 60 "readinessProbe" 3 "livenessProbe" 12 }}
          {{ $probe }}:
            httpGet: {path: /health, port: http, scheme: {{ if $tls }}HTTPS{{ else }}HTTP{{ end }}}
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: {{ $failures }}
          {{- end }}
          volumeMounts:
            - {name: scratch, mountPath: /var/lib/vatn, subPath: home}
            - {name: scratch, mountPath: /tmp, subPath: tmp}
            {{- if $tls }}
            - {name: tls, mountPath: /etc/vatn/tls, readOnly: true}
            {{- end }}
      volumes:
        - {name: scratch, emptyDir: {}}
        {{- if $tls }}
        - {name: tls, secret: {secretName: {{ quote $tls }}}}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "vatn.metadata" $it | nindent 2 }}
spec:
  type: {{ .Values.server.serviceType }}
  selector:
    {{- include "vatn.selector" $it | nindent 4 }}
  ports:
    - {name: http, port: 8181}
    - {name: postgres, port: 5433}
    - {name: flight, port: 32010}
---
# Apart from the doors, so that it stays inside Kubernetes whatever their type.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-scheduler
spec:
  selector:
    {{- include "vatn.selector" $it | nindent 4 }}
  ports:
    - {name: cluster, port: 7070}
