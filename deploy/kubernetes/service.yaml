apiVersion: v1
kind: Service
metadata:
  name: trellisd
spec:
  ports:
    - name: http
      port: 80
      targetPort: http
    # The same port of the pods. This is how a Gateway learns to pass websockets on.
    - name: websocket
      port: 81
      targetPort: http
      appProtocol: kubernetes.io/ws
