{{- $it := list . "worker" }}
# A StatefulSet, because files are given to workers by name.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "vatn.metadata" $it | nindent 2 }}
spec:
  {{- /* Left out, an upgrade keeps what the server has set. */}}
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.workers.replicas }}
  {{- end }}
  serviceName: {{ .Release.Name }}-worker
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "vatn.selector" $it | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "vatn.selector" $it | nindent 8 }}
    spec:
      {{- include "vatn.pod" $it | nindent 6 }}
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: {{ add .Values.workers.drainSeconds 20 }}
      containers:
        - {{- include "vatn.container" $it | nindent 10 }}
          args:
            - worker
            - --join={{ .Release.Name }}-scheduler:7070
            - --name=$(POD_NAME)
            - --listen=0.0.0.0:7071
            - --health-listen=0.0.0.0:7072
            - --slots={{ .Values.workers.slots }}
            - --work-dir=/var/lib/vatn/work
            - --cache-dir=/var/lib/vatn/cache
            - {{ print "--cache-size=" .Values.workers.cacheSize | quote }}
            - --drain-timeout={{ .Values.workers.drainSeconds }}s
            {{- range .Values.workers.flags }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          ports:
            - {name: shuffle, containerPort: 7071}
            - {name: health, containerPort: 7072}
          readinessProbe:
            httpGet: {path: /ready, port: health}
            periodSeconds: 5
          livenessProbe:
            httpGet: {path: /health, port: health}
            timeoutSeconds: 5
            failureThreshold: 6
          volumeMounts:
            - {name: scratch, mountPath: /var/lib/vatn, subPath: home}
            - {name: scratch, mountPath: /tmp, subPath: tmp}
      volumes:
        - {name: scratch, emptyDir: {sizeLimit: {{ .Values.workers.diskSize | quote }}}}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "vatn.metadata" $it | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "vatn.selector" $it | nindent 4 }}
  ports:
    - {name: health, port: 7072}
