# One city: a single learner with a volume, and workers that scale. See docs/deployment.md.
apiVersion: v1
kind: ConfigMap
metadata: {name: dseta}
data:
  DSETA_BROKERS: kafka:9092
  DSETA_CITY: porto
  DSETA_TIMEZONE: Europe/Lisbon
  DSETA_HTTP__HOST: 0.0.0.0
  DSETA_LOG__FORMAT: json
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: dseta-learner}
spec:
  replicas: 1  # a second learner for the city would be turned away
  serviceName: dseta-learner
  selector: {matchLabels: {app: dseta-learner}}
  template:
    metadata: {labels: {app: dseta-learner}}
    spec:
      terminationGracePeriodSeconds: 90
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: learner
          image: dseta  # as pushed to your registry
          args: [run, --network, /data/links.csv, --store, /store]
          envFrom:
            - configMapRef: {name: dseta}
            - secretRef: {name: dseta}  # DSETA_HTTP__TOKEN, and DSETA_KAFKA__SASL_PASSWORD if there is one
          ports: [{name: http, containerPort: 8000}]
          startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 10, failureThreshold: 60}
          # It outlives a broker's outage by itself, so only a fault that lasts is worth a restart.
          livenessProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 30, timeoutSeconds: 10, failureThreshold: 20}
          resources: {requests: {cpu: "1", memory: 2Gi}}
          securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: store, mountPath: /store}
            - {name: network, mountPath: /data, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: network, persistentVolumeClaim: {claimName: dseta-network}}  # holds links.csv
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: store}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 20Gi}}}
---
apiVersion: v1
kind: Service
metadata: {name: dseta-learner}
spec:
  clusterIP: None
  selector: {app: dseta-learner}
  ports: [{name: http, port: 8000}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: dseta-worker}
spec:
  replicas: 2
  selector: {matchLabels: {app: dseta-worker}}
  template:
    metadata: {labels: {app: dseta-worker}}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: worker
          image: dseta-worker
          args: [serve]
          envFrom:
            - configMapRef: {name: dseta}
            - secretRef: {name: dseta}
          ports: [{name: http, containerPort: 8000}]
          startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 2, failureThreshold: 60}
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: http}, periodSeconds: 2, timeoutSeconds: 5}
          # The Service goes on sending requests for a moment after the pod is told to stop.
          lifecycle: {preStop: {exec: {command: [sleep, "5"]}}}
          resources: {requests: {cpu: "1", memory: 1Gi}}
          securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: tmp, mountPath: /tmp}]
      volumes: [{name: tmp, emptyDir: {}}]
---
apiVersion: v1
kind: Service
metadata: {name: dseta-worker}
spec:
  selector: {app: dseta-worker}
  ports: [{name: http, port: 8000}]
