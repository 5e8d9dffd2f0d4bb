apiVersion: batch/v1
kind: Job
metadata:
  name: tunefleet-worker
spec:
  parallelism: 2 # each pod fills its GPUs with trials, and exits when the study ends
  backoffLimit: 3 # low, since a pod with no chief holds its GPUs for ten minutes
  ttlSecondsAfterFinished: 3600
  podFailurePolicy:
    rules:
      - {action: Ignore, onPodConditions: [{type: DisruptionTarget, status: "True"}]}
      - {action: FailJob, onExitCodes: {operator: In, values: [2]}} # a bad config stays bad
  template:
    metadata:
      labels: {app.kubernetes.io/name: tunefleet-worker}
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
      tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
      containers:
        - name: worker
          image: tunefleet:cuda
          command: [tunefleet, worker, /config/study.yaml]
          args: [--chief, tunefleet-chief, --port, "8000", --set, storage=$(STORAGE)]
          env:
            - name: TUNEFLEET_TOKEN
              valueFrom: {secretKeyRef: {name: tunefleet-token, key: auth_token}}
          envFrom:
            - configMapRef: {name: tunefleet-storage}
            - secretRef: {name: tunefleet-s3, optional: true}
          resources:
            requests: {cpu: 16, memory: 64Gi, nvidia.com/gpu: 4}
            limits: {cpu: 16, memory: 64Gi, nvidia.com/gpu: 4}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: studies, mountPath: /studies}
            - {name: study, mountPath: /config, readOnly: true}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: studies, emptyDir: {}} # first, where the volume component replaces it
        - {name: study, configMap: {name: tunefleet-study}}
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 2Gi}}
