accounts:
  - accessKey: worker
    secretKey: worker-secret
    defaultTopicPerm: PUB|SUB
    defaultGroupPerm: SUB
