{{- range $part, $own := dict "server" .Values.server "worker" .Values.workers }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "vatn.metadata" (list $ $part) | nindent 2 }}
  annotations: {{ toJson $own.serviceAccountAnnotations }}
{{- end }}
{{- if .Values.autoscaling.enabled }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "vatn.metadata" (list . "server") | nindent 2 }}
rules:
  - apiGroups: [apps]
    resources: [statefulsets/scale]
    resourceNames: [{{ .Release.Name }}-worker]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "vatn.metadata" (list . "server") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .Release.Name }}-server}
subjects:
  - {kind: ServiceAccount, name: {{ .Release.Name }}-server, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
