apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "linkpulse.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "linkpulse.labels" . | nindent 4 }}
{{- if .Values.nodeCondition.enabled }}
{{- /* A Node has no namespace, so its Events live in `default`. */}}
{{- range $kind, $rule := dict "ClusterRole" (list "nodes/status" "patch") "Role" (list "events" "create") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ include "linkpulse.globalName" $ }}
  {{- if eq $kind "Role" }}
  namespace: default
  {{- end }}
  labels: {{- include "linkpulse.labels" $ | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [{{ first $rule }}], verbs: [{{ last $rule }}]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ include "linkpulse.globalName" $ }}
  {{- if eq $kind "Role" }}
  namespace: default
  {{- end }}
  labels: {{- include "linkpulse.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ include "linkpulse.globalName" $ }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "linkpulse.name" $ }}, namespace: {{ $.Release.Namespace }}}
{{- end }}
{{- end }}
