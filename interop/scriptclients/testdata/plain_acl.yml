accounts:
  - accessKey: worker
    secretKey: worker-secret
    defaultTopicPerm: DENY
    defaultGroupPerm: DENY
    topicPerms:
      - signed=PUB|SUB
      - denied=SUB
    groupPerms:
      - signed=SUB
