{{/* Each takes a list: the root, and "server" or "worker". */}}

{{- define "vatn.selector" -}}
app.kubernetes.io/name: vatn
app.kubernetes.io/instance: {{ (first .).Release.Name }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "vatn.metadata" -}}
name: {{ (first .).Release.Name }}-{{ last . }}
labels:
  {{- include "vatn.selector" . | nindent 2 }}
{{- end }}

{{- define "vatn.pod" -}}
{{- $root := first . -}}
{{- $own := ternary $root.Values.server $root.Values.workers (eq (last .) "server") -}}
serviceAccountName: {{ $root.Release.Name }}-{{ last . }}
# A Service called vatn-server would otherwise set variables that start with VATN_.
enableServiceLinks: false
imagePullSecrets: {{ toJson $root.Values.imagePullSecrets }}
nodeSelector: {{ toJson $own.nodeSelector }}
tolerations: {{ toJson $own.tolerations }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "vatn.container" -}}
{{- $root := first . -}}
{{- $own := ternary $root.Values.server $root.Values.workers (eq (last .) "server") -}}
name: {{ last . }}
image: {{ required "set image to one built from deploy/Dockerfile" $root.Values.image | quote }}
envFrom:
  - secretRef: {name: {{ $own.secret | quote }}}
resources: {{ toJson $own.resources }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}
