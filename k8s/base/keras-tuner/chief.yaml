apiVersion: batch/v1
kind: Job
metadata:
  name: tunefleet-chief
spec:
  backoffLimit: 10 # the same command continues the study
  ttlSecondsAfterFinished: 3600
  podFailurePolicy:
    rules:
      - {action: Ignore, onPodConditions: [{type: DisruptionTarget, status: "True"}]}
  template:
    metadata:
      labels: {app.kubernetes.io/name: tunefleet-chief}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 30
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: chief
          image: tunefleet:cpu
          command: [tunefleet, chief, /config/study.yaml]
          args: [--bind, 0.0.0.0, --port, "8000", --set, storage=$(STORAGE)]
          ports: [{name: oracle, containerPort: 8000}]
          env:
            - name: TUNEFLEET_TOKEN
              valueFrom: {secretKeyRef: {name: tunefleet-token, key: auth_token}}
          envFrom:
            - configMapRef: {name: tunefleet-storage}
            - secretRef: {name: tunefleet-s3, optional: true}
          resources:
            requests: {cpu: 2, memory: 8Gi}
            limits: {cpu: 2, memory: 8Gi}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: studies, mountPath: /studies}
            - {name: study, mountPath: /config, readOnly: true}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: studies, emptyDir: {}} # first, where the volume component replaces it
        - {name: study, configMap: {name: tunefleet-study}}
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 2Gi}}
---
apiVersion: v1
kind: Service
metadata:
  name: tunefleet-chief
spec:
  selector: {app.kubernetes.io/name: tunefleet-chief}
  ports: [{name: oracle, port: 8000, targetPort: oracle}]
