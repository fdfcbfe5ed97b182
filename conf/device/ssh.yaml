kind: ssh
