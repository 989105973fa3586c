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
  - accessKey: reader
    secretKey: reader-secret
    defaultTopicPerm: DENY
    defaultGroupPerm: DENY
    topicPerms:
      - aclDenied=SUB
    groupPerms:
      - aclDenied-group=SUB
