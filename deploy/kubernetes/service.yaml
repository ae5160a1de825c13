apiVersion: v1
kind: Service
metadata:
  name: trellisd
spec:
  ports:
    - name: http
      port: 80
      targetPort: http
