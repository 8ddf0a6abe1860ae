# What release 0728a61 stored for lone CSVs, one paused and one replaced, with the folder of manifests renamed. Never change this file.
- data:
    controller: '{"namespace":"test-8smjzcqf","instance":"default","lease":"psm-default-lock","holder":"vm_d11f6443-ddf6-444c-88a1-868ca2dc2e83","settings":{"globalNamespace":"openshift-marketplace"}}'
    format: "1"
  metadata:
    labels:
      psm.instance: default
      psm.state: controller
    name: psm-default.controller
    namespace: test-8smjzcqf
- data:
    e85592dc489817cea8e5: '{"namespace":"test-8smjzcqf","name":"replaced.v1","source":"/manifests/replaced.v1.yaml","conditions":[{"type":"InSync","status":"False","lastTransitionTime":"2026-12-29T14:06:20Z","reason":"Replaced","message":"replaced
      by replaced.v2, so psm no longer writes or creates it; remove its manifest,
      or run psm retry"},{"type":"Paused","status":"False","lastTransitionTime":"2026-12-29T14:06:18Z","reason":"NotPaused","message":""}],"replacedBy":"replaced.v2","component":"replaced","version":"1.0.0","offered":"d38f12f06fa84bc4a1ce570b","spec":"ed3245b5d5fe348caf6eda03"}'
    format: "1"
  metadata:
    labels:
      psm.instance: default
      psm.state: status
    name: psm-default.status-08
    namespace: test-8smjzcqf
- data:
    f29e0b030987cd97c0f4: '{"namespace":"test-8smjzcqf","name":"widget.v1","source":"/manifests/widget.v1.yaml","conditions":[{"type":"InSync","status":"False","lastTransitionTime":"2026-12-29T14:06:19Z","reason":"Drifted","message":"differs
      from the manifest at spec.install.spec.deployments[widget].spec.template.spec.containers[manager].image,
      changed by kubectl-edit"},{"type":"Paused","status":"True","lastTransitionTime":"2026-12-29T14:06:19Z","reason":"PauseRequested","message":"paused
      by admin until 2026-12-29T15:06:19Z: ticket 4711"},{"type":"Available","status":"False","lastTransitionTime":"2026-12-29T14:06:18Z","reason":"NoOperatorGroup","message":"OLM
      has not touched the CSV, and the namespace has no OperatorGroup; create one"},{"type":"Progressing","status":"False","lastTransitionTime":"2026-12-29T14:06:18Z","reason":"NotInstalled","message":""},{"type":"Degraded","status":"False","lastTransitionTime":"2026-12-29T14:06:18Z","reason":"AsExpected","message":""},{"type":"LoadBalancerManaged","status":"False","lastTransitionTime":"2026-12-29T14:06:18Z","reason":"NoLoadBalancer","message":""},{"type":"DependenciesResolved","status":"True","lastTransitionTime":"2026-12-29T14:06:18Z","reason":"NothingRequired","message":""}],"uid":"467b214a-690f-45d7-9621-6476b3c61197","applied":"7f25e68ca615ff116b8036db","pauseID":"ZT47VKVM65TLANGJYQUIIBS2RY","component":"widget","version":"1.0.0","revision":"e789bbb64206045233bb5df5","offered":"e789bbb64206045233bb5df5","faults":{"Available":"2026-12-29T14:06:19Z"},"spec":"309c8fe091d27438faa07c13"}'
    format: "1"
  metadata:
    labels:
      psm.instance: default
      psm.state: status
    name: psm-default.status-18
    namespace: test-8smjzcqf
- data:
    3ac5cd42ee9174c0c5e2: '{"namespace":"test-8smjzcqf","name":"gadget.v1","source":"/manifests/gadget.v1.yaml","conditions":[{"type":"InSync","status":"True","lastTransitionTime":"2026-12-29T14:06:18Z","reason":"AsExpected","message":""},{"type":"Paused","status":"False","lastTransitionTime":"2026-12-29T14:06:18Z","reason":"NotPaused","message":""},{"type":"Available","status":"False","lastTransitionTime":"2026-12-29T14:06:18Z","reason":"NoOperatorGroup","message":"OLM
      has not touched the CSV, and the namespace has no OperatorGroup; create one"},{"type":"Progressing","status":"False","lastTransitionTime":"2026-12-29T14:06:18Z","reason":"NotInstalled","message":""},{"type":"Degraded","status":"False","lastTransitionTime":"2026-12-29T14:06:18Z","reason":"AsExpected","message":""},{"type":"LoadBalancerManaged","status":"False","lastTransitionTime":"2026-12-29T14:06:18Z","reason":"NoLoadBalancer","message":""},{"type":"DependenciesResolved","status":"True","lastTransitionTime":"2026-12-29T14:06:18Z","reason":"NothingRequired","message":""}],"repairs":[{"time":"2026-12-29T14:06:18Z","writer":"an-earlier-writer","paths":["spec.install.spec.deployments[gadget].spec.template.spec.containers[manager].image"]}],"uid":"94601baa-5a73-45b1-9328-5f9141ea5c83","applied":"64bace4d9f9f52aecbf53769","component":"gadget","version":"1.0.0","revision":"13a79b135de47eab13ace830","offered":"13a79b135de47eab13ace830","faults":{"Available":"2026-12-29T14:06:18Z"},"spec":"cff7dd790c1af0943443a946"}'
    format: "1"
  metadata:
    labels:
      psm.instance: default
      psm.state: status
    name: psm-default.status-26
    namespace: test-8smjzcqf
- data:
    3d9f2ba740fa971a33c2: '{"namespace":"test-8smjzcqf","name":"dropped.v1","source":"/manifests/dropped.v1.yaml","conditions":[{"type":"InSync","status":"True","lastTransitionTime":"2026-12-29T14:06:18Z","reason":"AsExpected","message":""},{"type":"Paused","status":"False","lastTransitionTime":"2026-12-29T14:06:18Z","reason":"NotPaused","message":""},{"type":"Available","status":"False","lastTransitionTime":"2026-12-29T14:06:18Z","reason":"NoOperatorGroup","message":"OLM
      has not touched the CSV, and the namespace has no OperatorGroup; create one"},{"type":"Progressing","status":"False","lastTransitionTime":"2026-12-29T14:06:18Z","reason":"NotInstalled","message":""},{"type":"Degraded","status":"False","lastTransitionTime":"2026-12-29T14:06:18Z","reason":"AsExpected","message":""},{"type":"LoadBalancerManaged","status":"False","lastTransitionTime":"2026-12-29T14:06:18Z","reason":"NoLoadBalancer","message":""},{"type":"DependenciesResolved","status":"True","lastTransitionTime":"2026-12-29T14:06:18Z","reason":"NothingRequired","message":""}],"uid":"d5c0a8fc-e2e3-4e63-a3ec-c7f0f538c651","applied":"fc9af0bce4561e7332b6403c","component":"dropped","version":"1.0.0","revision":"dd1583f02c5a63abe7833047","offered":"dd1583f02c5a63abe7833047","faults":{"Available":"2026-12-29T14:06:18Z"},"spec":"be05aec3f8fcb01d7a0aaa0f"}'
    format: "1"
  metadata:
    labels:
      psm.instance: default
      psm.state: status
    name: psm-default.status-29
    namespace: test-8smjzcqf
- data:
    00748c455c18bfc9e4ee: '{"namespace":"test-8smjzcqf","name":"dropped","history":[{"number":1,"digest":"dd1583f02c5a63abe7833047","csv":"dropped.v1","version":"1.0.0","source":"/manifests/dropped.v1.yaml","time":"2026-12-29T14:06:17Z","outcome":"RollingOut","slot":0}],"inForce":1,"csvs":[{"name":"dropped.v1","created":true}]}'
    format: "1"
  metadata:
    labels:
      psm.instance: default
      psm.state: records
    name: psm-default.records-00
    namespace: test-8smjzcqf
- data:
    caf28964e0f8ab56844e: '{"namespace":"test-8smjzcqf","name":"gadget","history":[{"number":1,"digest":"13a79b135de47eab13ace830","csv":"gadget.v1","version":"1.0.0","source":"/manifests/gadget.v1.yaml","time":"2026-12-29T14:06:17Z","outcome":"RollingOut","slot":0}],"inForce":1,"csvs":[{"name":"gadget.v1","created":true}]}'
    format: "1"
  metadata:
    labels:
      psm.instance: default
      psm.state: records
    name: psm-default.records-10
    namespace: test-8smjzcqf
- data:
    8f1a5049ec5a28ea8b73: '{"namespace":"test-8smjzcqf","name":"replaced","history":[{"number":1,"digest":"d38f12f06fa84bc4a1ce570b","csv":"replaced.v1","version":"1.0.0","source":"/manifests/replaced.v1.yaml","time":"2026-12-29T14:06:17Z","outcome":"RollingOut","slot":0}],"inForce":1,"csvs":[{"name":"replaced.v1","created":true,"replacedBy":"replaced.v2"}]}'
    format: "1"
  metadata:
    labels:
      psm.instance: default
      psm.state: records
    name: psm-default.records-15
    namespace: test-8smjzcqf
- data:
    384491389ecca1f7784f: '{"namespace":"test-8smjzcqf","name":"widget","history":[{"number":1,"digest":"e789bbb64206045233bb5df5","csv":"widget.v1","version":"1.0.0","source":"/manifests/widget.v1.yaml","time":"2026-12-29T14:06:17Z","outcome":"RollingOut","slot":0}],"inForce":1,"csvs":[{"name":"widget.v1","created":true}]}'
    format: "1"
  metadata:
    labels:
      psm.instance: default
      psm.state: records
    name: psm-default.records-24
    namespace: test-8smjzcqf
- data:
    f29e0b030987cd97c0f4: '{"id":"ZT47VKVM65TLANGJYQUIIBS2RY","namespace":"test-8smjzcqf","name":"widget.v1","by":"admin","reason":"ticket
      4711","until":"2026-12-29T15:06:19.222220867Z"}'
    format: "1"
  metadata:
    labels:
      psm.state: pauses
    name: psm-pauses
    namespace: test-8smjzcqf
- binaryData:
    content: H4sIAAAAAAACA31Sy07kQAz8lz4PGaLlgHJDXGGEBNo9rDiYbs/QbL+27QQCyr9jJ8xDuxKndMplu8r2h6HcV4umM+sIyW+RmNau5lLQNUPbjBCDWRlLg+k+zB+fnFCvQ0+M9R7r4C3+xEo+J2FB8fufzuSCFThXamyumPUT10MLoTxDK+SIDA4YtG6CqBKOfSWuGBWYtbHIOruk+PJu/27NtDJU0GqiT8QQgj6JpR3uRq2DJeQxYmJzpB5BMt3vf3ueEKsQvQVhtQJiQCsuNBCB7fMNPGEg/YVSTvInUcUYSxARM/nEXvgmZ9/V5sTgk4zvVJ3sBHZYRZ2P8hCk4s6L1bHBN5BuuH71bofc6chKrl/mDtXuBDLd5cXFDwnXzNlmmZZ5uL4z0+NKqi37V3HT9DgLOsxRkAUaDkttm/PmXO9BDiDHfbbDrU+ehTLXmQ+BluP4L+Q8yYzGzeLv1yzezNoG77AupK+13maHix8ei9KvQtjsz4J0ZX1RzzLKjmuP6sgGhNQXHSkmeAoa20IgXLwB9/MijjQxOX0CyPzRwwcDAAA=
  data:
    format: "1"
  metadata:
    annotations:
      psm.digest: dd1583f02c5a63abe7833047
      psm.part: "0"
      psm.parts: "1"
    labels:
      psm.instance: default
      psm.record: 00748c455c18bfc9e4ee
      psm.slot: "0"
      psm.state: revision
    name: psm-default.revision-00748c455c18bfc9e4ee-0-0
    namespace: test-8smjzcqf
- binaryData:
    content: H4sIAAAAAAACA3VSy27bQAz8lz27soX4YOgW5NoGAVo0hyAHZkXb2+yrS0qJEujfS0qWbbToSStySM5w+GkodcWiacw6QHR7JKb1m2sPyFVfVwMEb1bGUm+aT/PqYivIO98RY/mOpXcWf2Ihl6KgILvlpzEpYwFOhSqbCib9hHVfg89HqAUckKEFBu0bISiD81hJa4gyTMxYSH3ZUfj1YX/vzbgylNFqnYvE4L0+iWUaHgaBt5h9GgJGNhfoJUimefpr5BWuCM5ZEFAtQfRoRYMmArA9foUX9KS/kPOlfBROjCF7oTBhr7T5/5csM22KDC7K6q6piR1wwCLcXJCHRAoenOgcKnwHGYYnnxrdV07lpOzc7UFCptlttzeSLomTTbIq8+PuwYzPK+k2W6/cxvF5InReokTmUH82tK421UZvQcxPYaluce+iY4FMfaYjoPkw/km1jmRFw/2s73FZvXDrXYtlBp08/ZZanPXwkBV+6/39chOkhnVZNaMcJJcOVZH1CLHLulKM8OI1twdPOGsD7iYfLjAROf4Btq8B/AIDAAA=
  data:
    format: "1"
  metadata:
    annotations:
      psm.digest: e789bbb64206045233bb5df5
      psm.part: "0"
      psm.parts: "1"
    labels:
      psm.instance: default
      psm.record: 384491389ecca1f7784f
      psm.slot: "0"
      psm.state: revision
    name: psm-default.revision-384491389ecca1f7784f-0-0
    namespace: test-8smjzcqf
- binaryData:
    content: H4sIAAAAAAACA31STW/UQAz9L3Neso3oocoN9QpVJSo4oB7cGe92YL46dgKhyn/HnnR3I1XilMzzs/2e7VdDeawWzWD2EZI/IDHtK5YAFl039d0MMZidsTSZ4dX88skJ9zaMxFi/Yp28xW9YyeckLCj+9BhMLliBc6XO5opZP3E/9RDKM/RCjsjggEHrJoiqYdNYCApSgaaORdiHG4o//9qXg1l2hgpazfSJGELQX2Lph8dZ6E4K5TliYnOhXkAyw493TTdMhbwFofUCYkArPjQQge3zZ3jCQPqEUrYFFtHFGOXF2Ngbh+F/Sae+NicGn2SEW4GyGDhiFX0+yk9LPnpxO3f4B6Qd7n97d0QedGol1zd/52r3Apnh5vr6o4Rr5myzDMw83N6b5XEn1dYjUHXL8tgEnUcpyApN58X23VV3pTchR5DjKdvhwSfPQml12jHQeiDvQs6TuJ/vVn/fm3jTtE3eYV1Jb5v9kh2ufnguSv8Uwt3pMkiXNhb1LKMcuI6ojmxASGPRkWKCp6CxAwTC1Rvw2DZxoYnJ5R/RnlGpDAMAAA==
  data:
    format: "1"
  metadata:
    annotations:
      psm.digest: d38f12f06fa84bc4a1ce570b
      psm.part: "0"
      psm.parts: "1"
    labels:
      psm.instance: default
      psm.record: 8f1a5049ec5a28ea8b73
      psm.slot: "0"
      psm.state: revision
    name: psm-default.revision-8f1a5049ec5a28ea8b73-0-0
    namespace: test-8smjzcqf
- binaryData:
    content: H4sIAAAAAAACA3VSy27bQAz8lz27soX4YOgW5NoGAVo0hyAHZkXL2+yrS0qJEujfS0p+oUVPWg2H5AzJT0OpLxZNY9YBotsjMa07aDvkaqirEYI3K2NpMM2neXWxFead74mxfMcyOIs/sZBLUViQ3emnMSljAU6FKpsKJv2E9VCDzweohRyQoQUGrRshqIJzWwkrRBlmZSyivuwo/Pqwv/dmWhnKaDXPRWLwXp/E0g27UegtZp/GgJHNhXoByTRPf7W84hXhOQtCqgVEj1Y8aCAA28NXeEFP+gs5X9In0cQYshcJM/fKm/9/yqmnTZHBRRndtTRZB3RYRJsL8hCkYOfE51jhO0gzXL85rdXovHIqR2fnag8CmWa33d5IuCRONsmozI+7BzM9r6TasnrVNk3Ps6DzEAVZoOG80LraVBu9BVl+CqfsFvcuOhbKXGc+AloO459Q60hGNN4v/h7dcfSibXAtloV03Om31OLih8es9Fvv7083QbqwPqtnlIPk0qM6sh4h9llHihFevMb24AkXb8D9vIcLTUxOfwAGnRYgAgMAAA==
  data:
    format: "1"
  metadata:
    annotations:
      psm.digest: 13a79b135de47eab13ace830
      psm.part: "0"
      psm.parts: "1"
    labels:
      psm.instance: default
      psm.record: caf28964e0f8ab56844e
      psm.slot: "0"
      psm.state: revision
    name: psm-default.revision-caf28964e0f8ab56844e-0-0
    namespace: test-8smjzcqf
