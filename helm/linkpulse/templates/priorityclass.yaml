{{- if not .Values.priorityClassName }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "linkpulse.globalName" . }}
  labels: {{- include "linkpulse.labels" . | nindent 4 }}
value: 1000000
preemptionPolicy: Never
description: linkpulse is scheduled early and evicted late, and never takes a job's place.
{{- end }}
