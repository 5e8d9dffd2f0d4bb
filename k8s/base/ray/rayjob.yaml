apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: tunefleet
spec:
  # In this mode the head's own shell runs the entrypoint, so it sees STORAGE.
  submissionMode: HTTPMode
  entrypoint: tunefleet run /config/study.yaml --address auto --set "storage=$STORAGE"
  backoffLimit: 10 # each retry makes a new cluster, and the same command continues the study
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 60
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token, secretName: tunefleet-token}
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2 # only then does KubeRay give the pods the restartPolicy that it needs
      idleTimeoutSeconds: 120
      resources:
        requests: {cpu: 500m, memory: 512Mi}
        limits: {cpu: 500m, memory: 512Mi}
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
    headGroupSpec:
      rayStartParams: {num-cpus: "0", object-store-memory: "1000000000"} # it trains nothing
      template:
        metadata:
          labels: {app.kubernetes.io/part-of: tunefleet-ray}
        spec:
          terminationGracePeriodSeconds: 30
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            fsGroup: 1000
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: head
              image: tunefleet:cpu
              env:
                # The worker group below, so that trials ask for GPUs before any has been started.
                - name: TUNEFLEET_AUTOSCALED
                  value: '[{"resources": {"CPU": 16, "GPU": 4}, "max_workers": 4}]'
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
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {object-store-memory: "1000000000"}
        template:
          metadata:
            labels: {app.kubernetes.io/part-of: tunefleet-ray}
          spec:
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
