accounts:
  - accessKey: admin
    secretKey: admin-secret
    admin: true
  - accessKey: worker
    secretKey: worker-secret
    defaultTopicPerm: DENY
    defaultGroupPerm: DENY
    topicPerms:
      - aclAllowed=PUB|SUB
    groupPerms:
      - aclAllowed-group=SUB
      - aclAllowed-push=SUB
      - aclAllowed-readers=SUB
      - aclDenied-group=SUB
      - aclDenied-readers=SUB
