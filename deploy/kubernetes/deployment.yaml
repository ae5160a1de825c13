apiVersion: apps/v1
kind: Deployment
metadata:
  name: trellisd
spec:
  # No `replicas`: the autoscaler owns that count, and each apply would reset it.
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  template:
    spec:
      # Service links would set TRELLISD_PORT to "tcp://...".
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: trellisd
      containers:
        - name: trellisd
          image: trellisd
          ports:
            - name: http
              containerPort: 8000
          envFrom:
            - configMapRef:
                name: trellisd
          env:
            - name: TRELLISD_API_KEYS
              valueFrom:
                secretKeyRef:
                  name: trellisd
                  key: api-keys
            - name: TRELLISD_INGEST_KEYS
              valueFrom:
                secretKeyRef:
                  name: trellisd
                  key: ingest-keys
                  optional: true
            - name: TRELLISD_READ_KEYS
              valueFrom:
                secretKeyRef:
                  name: trellisd
                  key: read-keys
                  optional: true
            # Required: with a file each, replicas would disagree on models and fleets.
            - name: TRELLISD_DATABASE_URL
              valueFrom:
                secretKeyRef:
                  name: trellisd
                  key: database-url
          resources:
            requests:
              cpu: "1"
              memory: 1Gi
            limits:
              cpu: "4" # one for the streams, one for the fleets, and one for each job
              memory: 6Gi
          startupProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 10
            timeoutSeconds: 5
          lifecycle:
            # Serve on until the ingress has stopped sending new connections here.
            preStop:
              sleep:
                seconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
