# What release 0728a61 stored for a paused bundle that is rolled back, with the folder of manifests renamed. Never change this file.
- data:
    controller: '{"namespace":"test-wmjjf4np","instance":"default","lease":"psm-default-lock","holder":"vm_3648da08-d4da-466b-a1fc-9f5e3e93f1f5","settings":{"globalNamespace":"openshift-marketplace","prune":true}}'
    format: "1"
  metadata:
    labels:
      psm.instance: default
      psm.state: controller
    name: psm-default.controller
    namespace: test-wmjjf4np
- data:
    format: "1"
  metadata:
    labels:
      psm.instance: default
      psm.state: status
    name: psm-default.status-04
    namespace: test-wmjjf4np
- data:
    6ddc920e13370bb93613: '{"namespace":"test-wmjjf4np","name":"sprocket.v1.0.0","source":"/manifests/sprocket.yaml","conditions":[{"type":"InSync","status":"False","lastTransitionTime":"2026-12-29T14:06:30Z","reason":"RolledBack","message":"rolled
      back to revision 1 (sprocket.v1.0.0) until the manifests change or someone runs
      psm retry -n test-wmjjf4np sprocket, because admin asked for it"},{"type":"Paused","status":"True","lastTransitionTime":"2026-12-29T14:06:31Z","reason":"PauseRequested","message":"paused
      by admin until 2026-12-29T15:06:31Z: ticket 4711"},{"type":"Available","status":"True","lastTransitionTime":"2026-12-29T14:06:30Z","reason":"AsExpected","message":""},{"type":"Progressing","status":"False","lastTransitionTime":"2026-12-29T14:06:31Z","reason":"AsExpected","message":""},{"type":"Degraded","status":"False","lastTransitionTime":"2026-12-29T14:06:27Z","reason":"AsExpected","message":""},{"type":"LoadBalancerManaged","status":"False","lastTransitionTime":"2026-12-29T14:06:27Z","reason":"NoLoadBalancer","message":""},{"type":"DependenciesResolved","status":"True","lastTransitionTime":"2026-12-29T14:06:27Z","reason":"NothingRequired","message":""}],"bundleUID":"9bc6c0c0-84e0-4978-9e85-2ed4bb18be38","applied":"4a2a796d4080cbafe672a53c","pauseID":"RRU267374J5RXERRWC72BUHKQP","component":"sprocket","bundle":true,"version":"1.0.0","phase":"Succeeded","revision":"7427b1a04e281dce869a8542","offered":"f5ece73d0b31f5f2f7839ca5","faults":{"InSync":"2026-12-29T14:06:30Z"},"spec":"bbfac6eb74c3455c1bcf0296","installs":{"sprocket":{"spec":"22d84297418b8b0713b1cc4f","deployment":"acbdc72e-c8f0-4689-99f9-4667a4d13c95/798a8e72c49cb30f"}}}'
    format: "1"
  metadata:
    labels:
      psm.instance: default
      psm.state: status
    name: psm-default.status-13
    namespace: test-wmjjf4np
- data:
    9e8aa23aebbadd8b2dfa: '{"namespace":"test-wmjjf4np","name":"sprocket","history":[{"number":2,"digest":"f5ece73d0b31f5f2f7839ca5","csv":"sprocket.v2.0.0","version":"2.0.0","source":"/manifests/sprocket.yaml","bundle":true,"time":"2026-12-29T14:06:29Z","outcome":"Failed","cause":"admin
      asked for it","slot":1},{"number":1,"digest":"7427b1a04e281dce869a8542","csv":"sprocket.v1.0.0","version":"1.0.0","source":"/manifests/sprocket.yaml","bundle":true,"time":"2026-12-29T14:06:24Z","rolledOut":"2026-12-29T14:06:27Z","outcome":"Good","slot":0}],"inForce":1,"crdsFrom":2,"rollback":{"offered":"f5ece73d0b31f5f2f7839ca5","cause":"admin
      asked for it"},"request":"I3RHWCDETFRIKQUQDRJDA6FQVY","csvs":[{"name":"sprocket.v1.0.0","created":true},{"name":"sprocket.v2.0.0","created":true,"replaces":"sprocket.v1.0.0"}],"inventory":[{"group":"apiextensions.k8s.io","version":"v1","kind":"CustomResourceDefinition","name":"things.sprocket.example.com","phase":1},{"version":"v1","kind":"ServiceAccount","namespace":"test-wmjjf4np","name":"sprocket","phase":2},{"group":"rbac.authorization.k8s.io","version":"v1","kind":"ClusterRole","name":"sprocket.v1.0.0-axGh2nCSTTjPzM35Eg1dldceRSke4CGTJy2QAC","phase":3},{"group":"rbac.authorization.k8s.io","version":"v1","kind":"ClusterRoleBinding","name":"sprocket.v1.0.0-axGh2nCSTTjPzM35Eg1dldceRSke4CGTJy2QAC","phase":3},{"group":"rbac.authorization.k8s.io","version":"v1","kind":"Role","namespace":"test-wmjjf4np","name":"sprocket.v1.0.0-sprocket-36iiCItw1eFq95IJVTEym8K1vnOJ88tIbcN3QV","phase":3},{"group":"rbac.authorization.k8s.io","version":"v1","kind":"RoleBinding","namespace":"test-wmjjf4np","name":"sprocket.v1.0.0-sprocket-36iiCItw1eFq95IJVTEym8K1vnOJ88tIbcN3QV","phase":3},{"group":"rbac.authorization.k8s.io","version":"v1","kind":"ClusterRole","name":"sprocket-reader","phase":4},{"version":"v1","kind":"ConfigMap","namespace":"test-wmjjf4np","name":"sprocket-settings","phase":4},{"version":"v1","kind":"Service","namespace":"test-wmjjf4np","name":"sprocket-metrics","phase":4},{"group":"operators.coreos.com","version":"v1","kind":"OperatorGroup","namespace":"test-wmjjf4np","name":"psm","phase":5}]}'
    format: "1"
  metadata:
    labels:
      psm.instance: default
      psm.state: records
    name: psm-default.records-30
    namespace: test-wmjjf4np
- data:
    9e8aa23aebbadd8b2dfa: '{"id":"I3RHWCDETFRIKQUQDRJDA6FQVY","namespace":"test-wmjjf4np","name":"sprocket","by":"admin","from":"f5ece73d0b31f5f2f7839ca5","rollBackTo":1}'
    format: "1"
  metadata:
    labels:
      psm.instance: default
      psm.state: requests
    name: psm-default.requests
    namespace: test-wmjjf4np
- data:
    9e8aa23aebbadd8b2dfa: '{"id":"RRU267374J5RXERRWC72BUHKQP","namespace":"test-wmjjf4np","name":"sprocket","by":"admin","reason":"ticket
      4711","until":"2026-12-29T15:06:31.298511922Z"}'
    format: "1"
  metadata:
    labels:
      psm.state: pauses
    name: psm-pauses
    namespace: test-wmjjf4np
- binaryData:
    content: H4sIAAAAAAACA8VYyZLjOJL9l7iqKrlvadYHipK4iKTEVUtbHUASpCju+1KW/z6UIjIqaioju9u6eyYuIQIOuPvz5w4Hfn9piq724cvXFyQDeRzCpm2QpqwLP4Htlwlk6csvL37Tv3z9/SWJ82ARFNKuaWFtwbqPfejCuomLfJECZfz94+tLUcIatEXdfPGLGhaPfxnSYyAtbwBbhDPYggC04LFvDrKHAe9ae+wL+gVdhB4TTQme5rWLZb8O2f0eknn58u2XRRz6j9Vx3rQgTR8/m3bRCaNpEQ9gmRZTBvP25Q/RPwabl69//4viD5L1Ihn7YBHDlkGYQn/x5TGRgda/qcCDafP4BGX5cYNvi10tzMp0MeMp/cHL9GeLvuv1i7wFcb7A+NHAJTIggvViX5wtP5aRGkbx4u30BY5gUQffQ/b1O3ZlUb95+b7ncRl6+cqSJLFM10Vb+MUC24stHF++/fbLsucrFx42fnsMNK8R5n2/6PJW/19gPc1+B3xZ8ViyRD2LmwcHXnX/fItFZ5fCV8ke1t7j10u6OPby25NOYl105XPw5c/2/X1xL2hefvv220Op/0rI4/+V7rwI4JvyBwj9O+m/Y+8v9hTZ9zUBDOM8bl/t+v2lGHIYfIxue4vzqPnyTv+3kD4y5uXj7v0jb95y0H6sWaL27Wnrm6d/VrRMBXGzUHF6c/0UB9HT8UVRHwewfhV6yx/t6dTDrHYqH+J8murf8695pEZXPjj1sL2tO/jtl3fJw5C/S/5A8BkhCPKufLgPc+Clj7kQpA18JRFouyc0f4h9e0ws+yWvdP8QNa/LgxT+oGwsc4V3XxL1PaY/wO2jnd/h/1NhWbTeQLOMow/4omXuEVcPQCYIUAzSROhRFMp4HgEB9wj1klyPIvP1RSIbmX/7Qwab14xqp/GDSKo963PIMAiZ5Es20pg7YFkDTu/WdMCw67ZWS8Lv0+1mRBRl3mmDUdvn/l4n0bA5XUTZ0A/OcBMgMsIKcS+9KB3UYdGBrKY12nVW9ND4t7+9PCISPVi7GLOQAo6LYc9s+JKwzZe4+JRMwpOu5htdN+8s+oDRTyn6hhj2WjGe5H7s/9sHBLmFmzTKEhAFHIYBgKIUR+Ie9jmChHVsHAbV1sKWwN16z3Ar1FoTwroAN34dRFOsadx0HXeM2pHJwc4pgpJNNQLCdL1bcBVet2rhLwaYh6vS885VBKlIk6nADD2SIKJZCnSTW5xl71lDEhxEJAe3lY2gDY1RqmAFD4ycWfG0VmF0K1WKSIac5oN7TGfbAM1j3TUo9XYiyhBqZUIH0D/5VUJ55DVPi1r067urT+RsTXqea16ftWHTH4spENg8DpJ8hhNleeOatXbpfLSwkGiZThkbQr3d98ott+k7km82ClfVEttVQEyT9lrNA4307LGS5CmaYa0A5RZZFFTxk+hyVejUPL9BEAx1Niju8QbPP1nx47Bbf6qPPz1uf/lBsr1FHf8QZRbzGY7AGZwCAOIkTZI4AWnK/zzKo60ORiHIprUjzz4Fhk5wO4q+VRtutrOdRhRub2vtumU54kiwrIIbYso1RxPsRkLcDOMVi3xoM5d4fR83+zoCkq3oO/uwPipSMnNuklKn5pRabN7UF3tAt+l2pLn2JuP2HTvWo5rpOWCQ454OOwpo/gV5IogKozeL4sPGP+VV7QH/C+jaW1HHM3gkyT9MrtfDySxS+FcY31qdX8Eo3vBcsGz7fpw1gtpGWJAGPjStBJKCaCsTbvDCH6ATH0D3KSoIaJTyMJJjaczDAUr5FAc+Bx23DAKvY2Nti8TK9Ucsu6vJvSMOQ7wfPafknfJcDkmJA2tyRvoaAzzuOGim1cAdmGGGCDNgAw+RdOvtz2bC8+cTX6P1/dLMqzhBwT44TZJeT6Io7Kpyj0aRGyxsKDFzvd6hlLoWbtTaN8Tdeio8tdpSaHXcyQOULuvZkqnKUmRD8pop9fxsL49urDEYsuMoWoMKn4YAZ9ezi1+lptmfLSMAuo3NRq9xGOLcsVHB8eHkivfaEtcr6F12eTaTHYEchM7DTtqIwN6lCdoscz1p2HCmGo7eBL5s9PdjYensibvY+elKEdl82HDHECGpsQSVFaSp2hDWtebIHEcdwLdR3ZQ8e8b5SG3knZUW0m26s6tyrzM4F2+VuGHdGUJdyOSok+iVRG+NZ+GWHEvGC37718L9bxFsvYw8+oL/Cs9QzMd8lvEYADCWCjjWCx4pHn7OM3oyhhMTLyVcJPDzYXD6CyMr04U9nIzCdfhkX1U3MpsTwT+o1/SArte91LlCbFTOdsWd4OGKLHcGyRD1k7LDjLiTh5MnizZYobuLj/Jde9q4g324hfjIC5Vs7+XLdas3tG17pyRE1dTIFvIpBUt1kUnGujxvY5qr3HQ+lU63l3BU70T5GPl0icbCvCUv86mfVL2d1KqBCKH2nXy6qlBA6XPDAVXIynFtx/gmPyANXSu+yVZ+O8zXU33HZ3UrnI3taGpHLmHJLMGTaj+njCSbWE2OIgKpjbYijsFs7asydM/DIef1eukE5ICQV2qeFKcJP1OhcueQXke2q8tEUUa3LyqLPas0UTbHZPZ4kCRl7TYB0OwL3VzZEqm6KxKvpYpRrE6FRjjSvbA5OAX0adSjTmxJ+SnS0ZBA3/jHKO0uNnj5P8G/D5Xtnzw8vrPx+/evBB3HgtwOGNxVHCUrrr2dMnaP9flBYdlW9nydMNxPaEmHgYfjAKd8nGBQJsCgBzDU+0n5m8wzilRL+dv2bEupeV8yHp5wBR4lKdgYxk7f8Ijnl9YOgWEHrqIV5nAW+EzpG+KA5NcsuaN8i+/Xc9Tdl/7szBb1mLWeGF+BrSll67Cr7So4brfa7kSv3YQVo8SIjH0MWNL3o4MsZQoaBWkp7vcAoQ+85Z6X0ne5VqFpGB48pHqbuJHdzEx95ujJYXcyVjLGEexqUz7n8AojKlqwMk/iprcdnM51qsPDNg73RXoUbjhcrjRpaAyX3T2oEkzVGeLCzMP5dsHFxcxjQ2UOUtNsvqLCpJ+NjBa2Kj5TOMcy2XkjGxfKs1Q29O50zkFVvBCQOsPxgq32+t5h6z1QdG0X8iF3rPfqoDvW8WT1a/xupI643ilUJF6cXrRbG6e160YOIbYnaTbb6FNzmE7ENeRfqUhVemP2/5lS+Nca+P/BSI4EPqCXY9iHGAQE4cOl2yV/diDTk2nhCDDWAo+wnT+bFzVO51Ao5L3DnGPZMV3KXsMNI+AcJQWttY0QJJQF57Y1lXHC2VALdUTL+Ueh1F8LJVgKpXtd1TRKFmYAGkuZlkLZB0a03m2VdKvpQjobzv6mV+thJ7NlfDPJ+9ERlX15ao9daWpFIwetmcOFiOsliqu9KhvRrJ9YUmYr9Hi6BoR3JrzbXav30FPUpj5HgXpiN65RTGaeYBtVXvnUmuozvGaHdCoFd6jdcmk1TMYSxeG8G2ztorhs39yUVrAcN1uOGLxnFsb0CLZDdP960BSdF9ERcrsDFzDl7BuXu43dKD6b59XKpo4Y6Ie4wNJLxXDK7piWU4+gVNaSKmJRV/PAY5bTAr0/bGSCvJ7dVIqJmBy9aJomj99NLtVYXITckZVRUfORzCmmtJAbQ3Rql1N3h+ePCKIfszo+8cKDpv/NjvDXGoLg+dTzxizyA7OIkMAxQPtsiOE0BB7qg5D04U+O4HGWG4MWtDUvklJIUUM5ahgW5M4N1ZZrTneKNpx2D1JHErqxDfoRR6kI1lcrk9GlozG4c1j06SavHBRlT0A9YLjZCM5ExjKNLVSwu6tobNUDSSQ3Nb6j2l5udk5qwyG/muXVN8wiDxIjn7t9KlN6FYNVwMCwcImLbgUbiRHGTc6xDdCQVad5z96baBwPxe/vvfcnKBZ5GEcaKP+1TP+1gW37uMz+GGHIopy3XE9BSDABEXjccqYQVAA/R3ie1caoNgY/Sew5pGbaLwK1wnwu7Aygbzt3GAaDmhhsuRPpYT8ScG0rFNvtzN14T+ILuEQU3+dHEuFQnisEry/u8shgzvm0HhNLiEJuU52FSeIZujbnQCPNomruoZ/pZcFKkLD6JiNU28Db3tCeXF2n18iQHf6dqz+9//2L+GWwrWP/E/hYAvio52MexQZ4GHKoTzMMHqCfw4fOegMKQTOF5wUw8ABJCGhST9Il1k6GZIuMckuzW+1e2I60BEZarXySMhS5r5WrZ/r26kbyLTY45pW7cAp65S8A7vI1f3SFShPWegtOh1Co++zKx+ElUcqrGM60ez5xNnU2DHYgbYvUJXfTS7QkdeTE8bFcEvmKYXyenPzcmws5Dge/6MPVJnocWoizXCdXrfGDh5cfvXt/WgkOb8LPt8Z/Lg5l8+HFhfpYGwAGcQ7lfJwjAxjiAQcID6Xwz6Gfpv3RqAVnqQ0Moro2ehrgDQ6tqofJzYVXCbmcPUfuvHZbL331NTpTnXRMtO1JOhjQNU0yF5hL4OdViIa8f6iOd+626i4WJ0XExrS352JPWVsUbkuw4ZQST/rRzaT7NKskvT94YSM+853Sj7cCw17z/fGGXKSx//ak/D/t98SDoBgAAA==
  data:
    format: "1"
  metadata:
    annotations:
      psm.digest: 7427b1a04e281dce869a8542
      psm.part: "0"
      psm.parts: "1"
    labels:
      psm.instance: default
      psm.record: 9e8aa23aebbadd8b2dfa
      psm.slot: "0"
      psm.state: revision
    name: psm-default.revision-9e8aa23aebbadd8b2dfa-0-0
    namespace: test-wmjjf4np
- binaryData:
    content: H4sIAAAAAAACA8VY2bKjSJL9F72qKtm3NOsHNoEQIAESSLTVQwDBIrGJHZXlvw/SvZl1ayozu9umZkYvggiPcPfjxz2c+H3VVn0TwtXnFVKAMoth27VIWzdVeIPdpxkU+eqXVdgOq8+/r25ZGS2CYt63HWwc2AxZCF3YtFlVLlKgzr6+fF5VNWxAVzXtp7BqYPX8K5ABA3mdAmwRLmAHItCB574lKJ4GfNM64J/QT+gi9Jxoa/Ayr1ss+3UsrteYLOvVl18WcRg+V2dl24E8fz623aITJvMiHsE6r+YClt3qD9E/BtvV53/+RfEHyWaRzEKwiGHLIMxhuPjynChAF6Y6CGDePl9BXX/c4MtiVweLOl/MeEl/8DL/2aKvesOq7EBWLjB+NHCJDEhgs9iXFcvDMtLAJFu8nT/BCSzqIFJkbZuVyecntnXVvDv4bbvDMrT6zJIksUw3VVeF1YLY6igeVl9++2XZ7o0GT/O+PAfat+DyYVj1ZWf+N5xeFn/DelnxXLIE/GVEVb7p/vkWi84+h2+SA2yC59MqX3xa/fZiktJUff0aXP3Zvn8u7kXt6rcvvz2Vhm9cPPxf6S6rCL4rf4IwfOP7V8qGiz1V8XVNBOOszLo3u35fVWMJo4+B7dIlZu2nb8x/j+YzWVYfdx+eYX1Pv+NzzRK1Ly9b3z39s6JlKsrahYXzu+teFiUvxxdFQxbB5k3oPXWMl1NPs7q5forzeW5+Tb32mRV9/eTU0/au6eGXX75J7sfym+R3BF8RgqDs66f7sARB/pyLQd7CNxKBrn9B84fYl+fEst/tjekfohb0ZZTD71SMZa4KrkuOfovpd3D7aOdX+P9UUxatKWiXcfQJX7LMLSJYACATRSgGaSIOKAplgoCAgHuGekmuZ335vFLJdsu//5DxyBvWfWPwo0LqAxtyyDiKhRqqR6S1N8BxRpzeCHTEsELX6DURDrksTYimPTbGaDXH83BtbskoeRdla5n705iKEJngHXEvg6Lu9XHRgaxnAe17J3lq/Mc/Vs+IJE/WLsYspIDTYtgrGz7d2PZTVv2QTOKLrvY7XaVvLPqA0U8p+o4Y9lYxXuR+7v/bBwS5hZs0yhIQBRyGAYCiFEfiAfZjBAnn0J4Y1BBEmcDdZsdwa9QRCFGoQMoLUTJnhsHN/rRh9J687Y8lRVBbW0+AOPtXB65jX9arcDHA3vvawJ98BeQKTeYiMw7IDVHsWqTb0uGc4461VPGEKOTodlsr6mJrUu/wDvfMtnCyWdBhktY6RdzGkuaja0YXcoSWmelalJ56RB1Do77REQy98H6jAtIv86pRwubqmjP5cGazLI1gKLq4HQ7VHIlsmUW38gFnygkmgXU2+ePgYDHRMb02tYSeXndaWh7pK1JKksbdG5Xt70DJb51/f4w0MrCHu7qdkwdsNKCliUNBHfcUl7vHp4bnJQTB0JOE4gFv8fyLFd8Pu/On+vjTk/aX7yTbe9TxD1FmsZDhCJzBKQAgTtIkiROQpsIfR3k66qNViVvb2ZDnkAJjL7o9Rad3iXsci41BVO5wNDqhYzniQLCshltKzrUHG2wmQpHGyceSEB6ZSyZcJ2nXJEA9aubmuBcOmnp7cO4tp7zWyx22bJvLcUTlXJ5orku3+PGKHZpJL8wSMMhhR8c9BYzwgrwQRMUpeCjK08Y/5VUTgPAT6Lu0arIHeCbJv0yut8PJrnL4Vxjfu5xfQYupCtVwnNgRir3vpEAkxTGTTmIbkDulOOphzJB/gE58AD2OgoiJg5iNiJAJCZSjCSIkMPLHoOOOdfaGzBIcBWF76trsaT8vTcKj5W4DKg4YyXTpj9C0Ne16qPe+sc2GNXfV7YSOiLSEMXcRaf56JvNNj7aawVObpA5iwmkf6wxr6Qpkkd67D8iLYt1FlMCDvJkmvitFcVfN0NgfTtrMXwxKsYqzwXh3FO6EpDUfCscnfW3kC6tvFzc6UZsz4SGuiyCUG0POl0tIV7u1y9HSprgfheS2VTO4juhGDycmoGqhybxbP2bHe6aKioDGk0WBbp6z9SHBXfvYxVRo7gDH4ogpoGk/4pBCuNJgUkU2NETq8VQS6PnwGGFN0BfdZzhNRq7czipp7DivxaJxGTNDHuGej0Yg365Q73ibWstixZ4lM7kjZbNpCqq9CKI/6XZIqPdHcAslvG+wtfDEH2GbRNWyipf/Wrj/RwQTlpFnX/C/wjMahTgXMgwHl9TG2BhEcUgHIfNjntGzNePMfSnhCoGfvdGK9hbWzxUqm5mq2bDeWFh4lgtbPE5bqk3pJCEabBbsrXvfDX1zUA0EIWiuEjEoml2qba1Epi0Dn9qmOV4q2921vQ6NnboOzkNiOZubmCiy7xkt7WYuJwq3XW+Bw+66vVSVt41SKbMKd2qwkxfIOw0wmuo2kaxeY4tzd2gq8vfgnAlugSPhmm7UYT0TTFbe8kEA0RGPzU1me75yvVFCWgYADKY2mHkczXfHjcVeOkjh1aIEVWxOVNHX2mS6jzbSuWEKpTR4pBFnXsrzjWMqAzs8JmbmkzHsEV2rBBQb1MMZuwgSKOYU4hvZWRdyY9/XqRNPtaujLAsf+2jcgNy2j1RpJ7qz64qhIjA35MYJQQ0Zn7ceaQp7hJHX2yoKMwrcHa4WxhJbn+AhoeLnkYAg3Hk5ThCL3/4d/PtQ2f7Nw+MrG7++/4pPu5NnUd5si1R4jYOwxC41ph286Rg03MUWvW0qgO/TkqIIOsbwgCMDjgFxzC4lKsAh8ZPyN9sP70lLRybWXpvMLJLTjXm9X5wkB9VJyXa71N/vJUuZGLBnLEGAcbzbiM4tuoYwpkh/duLEbsarB2R3knn/MZVE0/E30NOyW0xEQJUWQld7W+ePIEGnh27L2U6QJy4Ow0t62KqFgiYg98N81wzJWegcW8KTkXPJ1LIe3s1YvNpcXd8jvKHB8pzUZNj3FlHz9xs0MSLDK7gtPVaYJAFrzngdBwwEiJHGu612FtMCepto9GTjcNHOp+GEGGfX4tSIPQg4P9E1GA839nw6oPhexcuzbi8n4+XYEo8uwIh9A4kU1qa5hvWYI+eZmc+66/nNfi2duIdk0p5BO9HGYsMh0dZld5PHDZXZQfaYzNPSz1jbrYu120bMx0mDhIEn6KbqQMw+tsvJPfaN37ms8OphEYAH+X74e0rhX2vg/wcjWciSKMaQEUsBPOYIOiSpmCSinxVK28GRzOJnHiGHw8UOrDavZ5FTdmngOwpXK92+ERRr9m/GbFDpBs7lekArTbZDr+6I8oJcmUBAlxO2zS+V48gXSb9JOqHn9oaJZE3rBqopXBGhU1JuBX/mHfl2vzv2jW9TdxJ42yLPtCCJPOVcTl4Z3Oaqce+qvAlO/qPMRHJv2oFj+aKxuVdIBtTdwDRGT1MM0s7bXA8m3Ff8HIRS7ZdJtGuM9E6Z1jzrzb7O7jvKW9dXTAFH0W0L3PevV6DKB4ZV2DHbeO7GzM1CRbE4vQ8awg3RoK+RDMVhQAdYf9jCIpEAWcMluHsO5RB42J0OCeGcJ96EumT0kDhEBUeXOBsb0j7SSpmZ5VArK8h2xSgau6xI/WP7wBStzc34vBk2mIgI1/yG8lgRbpbmPY0lPNwasW9TY6NzaM6UNRGwGPOKEbI+7hSQXv6eovnTrvDXBoLoddPzzi7yA7uImMAxQIfsUvRoCAI0BDG5VKWf9NiPbWvRoiHwCqnGFDXWk4FhUXlKUWP51Om9ROKMa5SfVLGfumiYcJRKYOM7xRbdbhyLO8fVkEvl/YSirAf0PYbbrXiayWxLYw/TO/a+Ysn6niRuqZ5dUWO3bTen/AjH0rdrP7TsqoxuVvnod/mWMu8ZWEcMjCuXuJhOJKmMOEklx7bAQNa9Ebz6b6I9BSh+/dZ//wDFqoyzxAD1f5btv7aw654ftN9HOGCWdjqksaXNpQIYYBy1HCwoSf8Y4cdDfyK85K/KnmPqMUYCSThNS3cMT55OYYMr5jWzIAGvGWBinWM1oyxnJt+6ShhuRNvYbH2WRIYSSAjO542oHduMdCkshz6fVmfJYjD+fuVnYriQgb0Ow21QkWgdh+Awka0cE7u+pQnuaOHXlucPS4uZHxW6Or2uBv71N+B/iF8BuyYLfwAfS4AQDUIsoNgIj2MODWmGwSP0x/ChD7MFlWjY4usjMAoASYjorZnVS2Z4lnpUGC3Ni7RxL2xPOiKjrtdLTbW07dBofmCHx3VK8h02nmyfu3Aa6vMXADelwB9c8W6IgtkBbx+LzVD4fBZfblrtK/GDds8ed6TOlsWO5NEhTdWVBpVW1Z6cOT7b1kS5ZpiQJ+ewDB7VNovHsBritZS8Dq7T8km57qzvXL5879r7h5Vg/y78um/89+JQtx9uXaiPtQFgS4+OciHOkRGM8YgDRIBS+I+hn+fdwWrE01IbGER3j6g3whSOnW7Gt9SFvopczsFp2wed3Gwvvp+cqV493AzZU/cWdG2bLEXmEoXlPUZjPtzfD1cuXfcXh1MTQrKP8rnaUY6MQrkGEqfV+G2Y3EK9zg+dpHf7IG6VV75T5iGtMOwt35/3yFWehe/Xyv8F7yvA7p8YAAA=
  data:
    format: "1"
  metadata:
    annotations:
      psm.digest: f5ece73d0b31f5f2f7839ca5
      psm.part: "0"
      psm.parts: "1"
    labels:
      psm.instance: default
      psm.record: 9e8aa23aebbadd8b2dfa
      psm.slot: "1"
      psm.state: revision
    name: psm-default.revision-9e8aa23aebbadd8b2dfa-1-0
    namespace: test-wmjjf4np
