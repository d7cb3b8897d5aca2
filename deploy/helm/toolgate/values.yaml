image:
  # Build it from deploy/Dockerfile, and push it where your cluster can pull it.
  repository: ""
  # The chart's appVersion unless set.
  tag: ""
  pullSecrets: []

# Where people reach the control plane, and where clients reach the gateways. They may be the same.
publicUrl: ""
gatewayUrl: ""

# Each plane's `secret` names a Secret with its settings, such as one made by
# kubectl create secret generic toolgate-gateway --from-env-file DIR/gateway/env
controlPlane:
  replicas: 2
  secret: toolgate-control-plane
  env:
    TOOLGATE_TRUSTED_PROXIES: "1"
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 1Gi}

gateway:
  replicas: 2
  secret: toolgate-gateway
  env:
    TOOLGATE_TRUSTED_PROXIES: "1"
  resources:
    requests: {cpu: 500m, memory: 128Mi}
    # It may hold 1 GiB of messages, and cache 1 GiB of policies and servers.
    limits: {memory: 3Gi}

# A ConfigMap to mount at /etc/toolgate in both planes, such as for certificates.
filesConfigMap: ""
# A Secret to mount at /etc/toolgate-secret in the control plane, such as for TOOLGATE_OIDC_FILE.
filesSecret: ""

serviceAccountName: ""
nodeSelector: {}
tolerations: []

ingress:
  enabled: false
  className: ""
  # Have your controller relay responses unbuffered, with a long read timeout and bodies of 8 MiB.
  annotations: {}
  tlsSecret: ""
