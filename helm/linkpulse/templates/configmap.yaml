apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "linkpulse.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "linkpulse.labels" . | nindent 4 }}
data:
  linkpulse.yaml: | {{- include "linkpulse.settings" . | nindent 4 }}
  {{- with .Values.reference }}
  reference.json: {{ toJson . }}
  {{- end }}
